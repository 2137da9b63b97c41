import { Link } from "../address";
import type { Finding, Overview, Problem } from "../api/types";

const PCI_ADDRESS = /^[\da-f]+:[\da-f]{2}:/;
const SIGNS = { error: "✕", warning: "!", info: "i" };

export function Badge({ problem: { severity, code, message } }: { problem: Finding }) {
  return (
    <span class={`badge ${severity}`} title={message}>
      <i role="img" aria-label={severity}>
        {SIGNS[severity]}
      </i>
      {code}
    </span>
  );
}

/** Commands stand between backticks. */
export function Fix({ text }: { text?: string | null }) {
  const parts = text
    ?.split("`")
    .map((part, position) => (position % 2 ? <code key={position}>{part}</code> : part));
  return parts ? <p class="quiet">{parts}</p> : null;
}

export function Problems({ overview: { problems, problemCount } }: { overview: Overview }) {
  return (
    <aside aria-labelledby="problems">
      <h2 id="problems">
        Problems <span class="quiet">{problemCount.toLocaleString("en")}</span>
      </h2>
      {problems.length === 0 ? (
        <p class="quiet">Nothing is known to be wrong here.</p>
      ) : (
        <table>
          <thead class="unseen">
            <tr>
              <th>Problem</th>
              <th>Where</th>
            </tr>
          </thead>
          <tbody>
            {problems.map((problem, position) => (
              <Row key={position} problem={problem} />
            ))}
          </tbody>
        </table>
      )}
      {problemCount > problems.length && (
        <p class="quiet">These are the worst {problems.length}. A narrower scope has the rest.</p>
      )}
    </aside>
  );
}

function Row({ problem }: { problem: Problem }) {
  const { namespace, job, pod, node, subject, message, fix, device } = problem;
  return (
    <tr>
      <td>
        <Badge problem={problem} /> {device && <b>{device.name}</b>}{" "}
        <small>{device?.address ?? (PCI_ADDRESS.test(subject) && subject)}</small>
        <p>{message}</p>
        <Fix text={fix} />
      </td>
      <td>
        {job && (
          <div>
            <small>job</small>{" "}
            <Link to={{ namespace, job }}>
              {namespace}/{job}
            </Link>
          </div>
        )}
        {pod && (
          <div>
            <small>pod</small> <Link to={{ namespace, pod }}>{job ? pod : `${namespace}/${pod}`}</Link>
          </div>
        )}
        {node && (
          <div>
            <small>node</small> <Link to={{ node }}>{node}</Link>
          </div>
        )}
      </td>
    </tr>
  );
}
