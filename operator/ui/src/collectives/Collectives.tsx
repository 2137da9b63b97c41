// A job's verdicts, and one channel of one of its communicators.
import { useRef } from "preact/hooks";
import { type Address, Link, adjust } from "../address";
import { routes, useLive } from "../api/live";
import type { Communicator, Verdict } from "../api/types";
import { counted } from "../format";
import { NoCommunicators, Unavailable } from "../frame/states";
import { Drawing } from "./Drawing";
import { SHAPES, arrowsOf } from "./shapes";

const number = (text: string | null | undefined) => Math.max(0, Math.floor(Number(text)) || 0);

export function Collectives({
  namespace,
  job,
  address,
}: {
  namespace: string;
  job: string;
  address: Address;
}) {
  const [chosen, channel] = [number(address.communicator), number(address.channel)];
  const { data, failure } = useLive(routes.collectives(namespace, job, { communicator: chosen, channel }));
  // The controls stay, with their focus, while another part loads.
  const last = useRef(data);
  const known = (last.current = failure ? data : (data ?? last.current));
  if (!known) return <Unavailable failure={failure} />;
  const { communicators, verdicts } = known;
  const communicator = communicators[chosen];
  const arrows = communicator && arrowsOf(communicator, channel);
  const shape =
    SHAPES.find((own) => own === address.type) ?? SHAPES.find((own) => arrows?.[own].length) ?? "ring";
  const channels = Array.from({ length: communicator?.channels ?? 1 }, (_, own) => String(own));
  return (
    <section class="collectives" aria-label="Collectives">
      <div class="tools">
        <h2>Collectives</h2>
        <Link to={{ namespace, job }}>Ranks by rails</Link>
        {communicators.length > 0 && (
          <>
            <Choice
              name="Communicator"
              options={communicators.map(title)}
              chosen={chosen}
              choose={(own) => ({ communicator: String(own), channel: null })}
            />
            <Choice
              name="Channel"
              options={channels}
              chosen={channel}
              choose={(own) => ({ channel: String(own) })}
            />
            <Choice
              name="Type"
              options={SHAPES}
              chosen={SHAPES.indexOf(shape)}
              choose={(own) => ({ type: SHAPES[own] })}
            />
          </>
        )}
      </div>
      <ul class="verdicts" aria-label="Verdicts">
        {verdicts.map((verdict) => (
          <Entry
            key={verdict.since + verdict.cause}
            verdict={verdict}
            communicators={communicators}
            chosen={chosen}
          />
        ))}
      </ul>
      {communicator && arrows ? (
        <>
          <p class="ways quiet">
            <span>
              <i class="NET" /> Network
            </span>
            <span>
              <i class="P2P" /> GPU to GPU
            </span>
            <span>
              <i class="SHM" /> Host memory
            </span>
            <span>
              <i class="unknown" /> Unknown
            </span>
            {data && <span role="status">{gaps(communicator, shape, arrows[shape].length)}</span>}
          </p>
          <div class="scroll">
            <Drawing
              {...{ namespace, communicator, channel, shape }}
              arrows={arrows[shape]}
              verdicts={verdicts.filter(({ until }) => !until)}
            />
          </div>
        </>
      ) : (
        <NoCommunicators />
      )}
    </section>
  );
}

const title = ({ id, ranks }: Communicator, position: number) =>
  `${position}: ${counted(ranks, "rank")}${id ? `, ${id}` : ""}`;

function gaps({ ranks, members }: Communicator, shape: string, arrows: number): string {
  const silent = ranks - members.length;
  return [
    silent > 0 && `${counted(silent, "rank")} of ${ranks} ${silent === 1 ? "has" : "have"} not reported.`,
    arrows === 0 && `Nothing is known of this ${shape}.`,
    shape === "ring" &&
      ranks > 1 &&
      arrows < ranks &&
      "A whole ring needs NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,ENV,GRAPH,DESTROY.",
  ]
    .filter(Boolean)
    .join(" ");
}

function Choice(props: {
  name: string;
  options: readonly string[];
  chosen: number;
  choose: (position: number) => Address;
}) {
  return (
    <label>
      {props.name}
      <select
        aria-label={props.name}
        value={props.chosen}
        onChange={(event) => adjust(props.choose(event.currentTarget.selectedIndex))}
      >
        {props.options.map((option, position) => (
          <option key={position} value={position}>
            {option}
          </option>
        ))}
      </select>
    </label>
  );
}

function Entry({
  verdict,
  communicators,
  chosen,
}: {
  verdict: Verdict;
  communicators: Communicator[];
  chosen: number;
}) {
  const { kind, suspected, since, until, ended, message, quotes, fix, communicator, channel } = verdict;
  const time = (text: string) => new Date(text).toLocaleString();
  const position = communicators.findIndex(({ id }) => id && id === communicator);
  return (
    <li class={until ? "over" : kind}>
      <b>
        {kind}
        {suspected && " (suspected)"}
      </b>{" "}
      <small>
        {until ? `${time(since)} to ${time(until)}` : `since ${time(since)}`}
        {ended && ", when its pods ended"}
      </small>
      <p>
        {message}{" "}
        {position >= 0 && (position !== chosen || Boolean(channel)) && (
          <button onClick={() => adjust({ communicator: String(position), channel: String(channel ?? 0) })}>
            Show
          </button>
        )}
      </p>
      {quotes?.map((line) => (
        <blockquote key={line}>{line}</blockquote>
      ))}
      {fix && (!until || ended) && <p class="quiet">{fix}</p>}
    </li>
  );
}
