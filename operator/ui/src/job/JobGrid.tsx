// A job's pods by its rails.
import { type Address, Link, adjust, whole } from "../address";
import { routes, useSteady } from "../api/live";
import type { JobMember, LiveGpu } from "../api/types";
import { counted, ranges, rate, stateName, withUnit } from "../format";
import { Pager } from "../frame/Pager";
import { Unavailable } from "../frame/states";
import { hinted } from "../hint/HintLayer";
import { Swatch } from "../map/Square";
import { Sparkline } from "./Sparkline";
import { Plan, Timeline } from "./Timeline";

const PAGE = 32;
/** Traffic is drawn to the scale of the busiest NIC, but noise is not blown up. */
const LEAST_PEAK = 1e9;

export function JobGrid({ namespace, name, address }: { namespace: string; name: string; address: Address }) {
  const offset = whole(address.offset);
  const worstFirst = !address.order;
  const { data: job, failure } = useSteady(routes.job(namespace, name, { offset, limit: PAGE, worstFirst }));
  if (!job) return <Unavailable failure={failure} />;
  const gpus = job.members.flatMap((member) => member.gpus);
  const railOf = (gpu: LiveGpu) => gpu.rail ?? undefined;
  const rails = [...new Set([...job.rails, ...gpus.map(railOf)])].sort((a = Infinity, b = Infinity) => a - b);
  const peak = Math.max(
    LEAST_PEAK,
    ...gpus.map(({ history }) => Math.max(0, ...(history?.networkTx.map(Number) ?? []))),
  );
  const span = Math.max(60, ...gpus.map(({ history }) => history?.secondsAgo[0] ?? 0));
  return (
    <section class="job" aria-label="Pods by rails">
      <div class="tools">
        <h2>
          {job.kind} {job.workload}
        </h2>
        <span class={`verdict ${job.alignment}`}>{job.alignment}</span>
        {job.verdict && <span class={`verdict ${job.verdict}`}>{job.verdict}</span>}
        <span class="quiet">
          {job.phase} · {counted(job.total, job.independent ? "independent replica" : "member")}
          {job.usualUtilizationPercent != null && ` · median use ${job.usualUtilizationPercent}%`}
        </span>
        <Link to={{ namespace, job: name, view: "collectives" }}>Collectives</Link>
        <span class="key quiet">
          <i class="use" /> use <i class="sent" /> NIC Tx, over {Math.round(span / 60)} min
        </span>
        <label>
          <input
            type="checkbox"
            checked={worstFirst}
            onChange={(event) =>
              adjust({ order: event.currentTarget.checked ? null : "index", offset: null })
            }
          />
          Worst first
        </label>
        <Pager noun="members" offset={offset} size={PAGE} total={job.total} />
      </div>
      <Plan placement={job.placement} />
      <div class="scroll">
        <table class="grid">
          <thead>
            <tr>
              <th scope="col">Index</th>
              {rails.map((rail) => (
                <th key={rail} scope="col">
                  {rail === undefined ? "No rail" : `Rail ${rail}`}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {job.members.map((member) => (
              <tr key={member.pod}>
                <Member namespace={namespace} member={member} />
                {rails.map((rail) => (
                  <td key={rail}>
                    {member.gpus.length === 0 && <Absent member={member} rail={rail} />}
                    {member.gpus
                      .filter((gpu) => railOf(gpu) === rail)
                      .map((gpu) => (
                        <Cell key={gpu.index} gpu={gpu} peak={peak} span={span} />
                      ))}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
        <Timeline events={job.timeline} />
      </div>
    </section>
  );
}

function Member({
  namespace,
  member: { pod, rank, group, node, phase, findings, rails, plannedNode, plannedRails },
}: {
  namespace: string;
  member: JobMember;
}) {
  const isOffPlan =
    (plannedNode && plannedNode !== node) ||
    (plannedRails.length > 0 && plannedRails.join() !== rails.join());
  return (
    <th scope="row">
      <b>
        {group != null && `${group}.`}
        {withUnit(rank)}
      </b>
      <div>
        {phase === "Deleted" ? pod : <Link to={{ namespace, pod }}>{pod}</Link>}
        <div class="quiet">
          {node && <Link to={{ node }}>{node}</Link>} {phase !== "Running" && phase}
        </div>
        {isOffPlan && (
          <div class="quiet">
            planned: {plannedNode} {plannedRails.length > 0 && `rails ${ranges(plannedRails)}`}
          </div>
        )}
        <Codes codes={findings} />
      </div>
    </th>
  );
}

/** For a member that holds no GPU now. */
function Absent({ member: { rails, phase }, rail }: { member: JobMember; rail: number | undefined }) {
  const hasEnded = phase !== "Pending" && phase !== "Running";
  return rail !== undefined && rails.includes(rail) ? (
    <div class="cell absent quiet">{hasEnded ? "Given back" : "No data"}</div>
  ) : null;
}

function Cell({ gpu, peak, span }: { gpu: LiveGpu; peak: number; span: number }) {
  const { node, index, state, findings, sample, history, nics } = gpu;
  const sent = nics.length ? nics.reduce((sum, nic) => sum + (nic.traffic?.tx ?? NaN), 0) : NaN;
  const oddness = state === "abnormal" ? " sick" : findings.length ? " odd" : "";
  return (
    <div
      class={`cell${oddness}`}
      role="group"
      aria-label={`GPU ${index} of ${node}: ${[stateName(gpu), ...findings].join(", ")}`}
      tabIndex={0}
      {...hinted({ kind: "gpu", node, gpu: index })}
    >
      <div>
        <Swatch gpu={gpu} />
        <strong>{withUnit(sample?.utilizationPercent, "%")}</strong>
        <span class="quiet">{rate(Number.isNaN(sent) ? null : sent)}</span>
      </div>
      <svg class="spark" viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
        {history && (
          <Sparkline
            name="sent"
            ages={history.secondsAgo}
            values={history.networkTx}
            peak={peak * 1.5}
            span={span}
          />
        )}
        {history && (
          <Sparkline
            name="use"
            ages={history.secondsAgo}
            values={history.utilizationPercent}
            peak={100}
            span={span}
          />
        )}
      </svg>
      {findings.length > 0 && <Codes codes={findings} />}
    </div>
  );
}

/** A code that is wider than its cell breaks between its words. */
function Codes({ codes }: { codes: string[] }) {
  const words = codes.join(", ").split(/(?=[A-Z])/);
  return <div class="codes">{words.flatMap((word, place) => [<wbr key={place} />, word])}</div>;
}
