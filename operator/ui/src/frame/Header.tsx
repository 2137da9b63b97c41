import { type Address, Link, adjust } from "../address";
import { type Live, mayPass } from "../api/live";
import { Search } from "./Search";

export function Header({ address, live }: { address: Address; live: Live<unknown> }) {
  const { namespace, job, pod, node, theme } = address;
  const steps = [
    { kind: "namespace", name: namespace, to: { namespace } },
    { kind: "job", name: job, to: { namespace, job } },
    { kind: "pod", name: pod, to: { namespace, pod } },
    { kind: "node", name: node, to: { node } },
  ];
  return (
    <header class="top">
      <h1>Topo</h1>
      <nav aria-label="Scope">
        <Link to={{}}>Cluster</Link>
        {steps
          .filter(({ name }) => name)
          .map(({ kind, name, to }) => (
            <span key={kind}>
              <small>{kind}</small> <Link to={to}>{name}</Link>
            </span>
          ))}
      </nav>
      <Search />
      {live.failure && mayPass(live.failure) ? (
        <span class="pulse lost">Disconnected</span>
      ) : (
        live.data !== undefined && <span class="pulse">Live</span>
      )}
      <select
        aria-label="Theme"
        value={theme ?? ""}
        onChange={(event) => adjust({ theme: event.currentTarget.value })}
      >
        <option value="">System theme</option>
        <option value="light">Light</option>
        <option value="dark">Dark</option>
      </select>
    </header>
  );
}
