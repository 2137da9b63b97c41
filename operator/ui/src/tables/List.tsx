// Jobs, nodes or pods. The operator filters and sorts them.
import type { ComponentChildren } from "preact";
import { type Address, Link, adjust, whole } from "../address";
import { routes, useSteady } from "../api/live";
import type { Row } from "../api/types";
import { counted, withUnit } from "../format";
import { Pager } from "../frame/Pager";
import { Screen } from "../frame/states";

const PAGE = 100;
const TYPING_MS = 100;

type Kind = "jobs" | "nodes" | "pods";

interface Column {
  title: string;
  isNumber?: boolean;
  /** By default the row's field of the column's name. */
  cell?: (row: Row, kind: Kind) => ComponentChildren;
}

const scopeOf = ({ namespace, name }: Row, kind: Kind) =>
  ({ jobs: { namespace, job: name }, nodes: { node: name }, pods: { namespace, pod: name } })[kind];

const COLUMNS = {
  name: {
    title: "Name",
    cell: (row, kind) => (
      <Link to={scopeOf(row, kind)}>{row.namespace ? `${row.namespace}/${row.name}` : row.name}</Link>
    ),
  },
  job: { title: "Job", cell: ({ namespace, job }) => job && <Link to={{ namespace, job }}>{job}</Link> },
  node: { title: "Node", cell: ({ node }) => node && <Link to={{ node }}>{node}</Link> },
  model: { title: "Model" },
  leafGroup: { title: "Leaf group" },
  phase: { title: "Phase" },
  alignment: {
    title: "Alignment",
    cell: ({ alignment }) => alignment && <span class={`verdict ${alignment}`}>{alignment}</span>,
  },
  verdict: {
    title: "Verdict",
    cell: ({ verdict }) => verdict && <span class={`verdict ${verdict}`}>{verdict}</span>,
  },
  pods: { title: "Pods", isNumber: true },
  gpus: { title: "GPUs", isNumber: true },
  freeGpus: { title: "Free", isNumber: true },
  abnormalGpus: { title: "Abnormal", isNumber: true },
  idlePercent: { title: "Idle", isNumber: true, cell: ({ idlePercent }) => withUnit(idlePercent, "%") },
} satisfies Partial<Record<keyof Row, Column>>;

const SHOWN: Record<Kind, (keyof typeof COLUMNS)[]> = {
  jobs: ["name", "phase", "alignment", "verdict", "pods", "gpus", "idlePercent"],
  nodes: ["name", "model", "leafGroup", "gpus", "freeGpus", "abnormalGpus", "idlePercent"],
  pods: ["name", "job", "node", "phase", "alignment", "verdict", "gpus", "idlePercent"],
};

export function List({ kind, address }: { kind: Kind; address: Address }) {
  const [offset, descending] = [whole(address.offset), Boolean(address.descending)];
  const sort = SHOWN[kind].find((name) => name === address.sort);
  const live = useSteady(
    routes.list(kind, { q: address.q ?? "", sort, descending, offset, limit: PAGE }),
    TYPING_MS,
  );
  const columns = SHOWN[kind].map((name): Column & { name: typeof name } => ({ name, ...COLUMNS[name] }));
  return (
    <Screen live={live} class="tabular">
      {({ total, rows }) => (
        <>
          <div class="tools">
            <h2>{counted(total, kind.slice(0, -1))}</h2>
            <input
              type="search"
              aria-label="Filter"
              placeholder="Filter by any column"
              value={address.q ?? ""}
              onInput={(event) => adjust({ q: event.currentTarget.value, offset: null })}
            />
            <span class="quiet">
              {!sort && "The worst come first. "}Idle is the share of the last minute in which held GPUs did
              nothing.
            </span>
            <Pager noun={kind} offset={offset} size={PAGE} total={total} />
          </div>
          <div class="scroll">
            <table>
              <thead>
                <tr>
                  {columns.map(({ name, title, isNumber }) => (
                    <th
                      key={name}
                      class={isNumber ? "number" : undefined}
                      aria-sort={name === sort ? (descending ? "descending" : "ascending") : undefined}
                    >
                      <button
                        onClick={() =>
                          adjust({
                            sort: name,
                            descending: (name === sort ? !descending : isNumber) ? "1" : null,
                            offset: null,
                          })
                        }
                      >
                        {title}
                      </button>
                    </th>
                  ))}
                  <th>Findings</th>
                </tr>
              </thead>
              <tbody>
                {rows.map((row) => (
                  <tr key={`${row.namespace}/${row.name}`}>
                    {columns.map(({ name, isNumber, cell }) => (
                      <td key={name} class={isNumber ? "number" : undefined}>
                        {cell ? cell(row, kind) : row[name]}
                      </td>
                    ))}
                    <td class="codes">{row.findings.join(", ")}</td>
                  </tr>
                ))}
              </tbody>
            </table>
          </div>
        </>
      )}
    </Screen>
  );
}
