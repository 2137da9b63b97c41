import { type Address, Link } from "../address";
import { setTheme, useTheme } from "../theme";
import { Search } from "./Search";

const VIEWS = { jobs: "Jobs", nodes: "Nodes", pods: "Pods", capacity: "Capacity", fabric: "Fabric" };

export function Header({ address }: { address: Address }) {
  const { namespace, job, pod, node, view } = address;
  const theme = useTheme();
  const steps = [
    { kind: "namespace", name: namespace, to: { namespace } },
    { kind: "job", name: job, to: { namespace, job } },
    { kind: "pod", name: pod, to: { namespace, pod } },
    { kind: "node", name: node, to: { node } },
  ].filter(({ name }) => name);
  return (
    <header class="top">
      <h1>Topo</h1>
      <nav aria-label="Views" class="views">
        <Link to={{}} isCurrent={!view && steps.length === 0}>
          Cluster
        </Link>
        {Object.entries(VIEWS).map(([own, name]) => (
          <Link key={own} to={{ view: own }} isCurrent={own === view}>
            {name}
          </Link>
        ))}
      </nav>
      <nav aria-label="Scope" class="scope">
        {steps.map(({ kind, name, to }) => (
          <span key={kind}>
            <small>{kind}</small> <Link to={to}>{name}</Link>
          </span>
        ))}
      </nav>
      <Search />
      <select aria-label="Theme" value={theme.name} onChange={(event) => setTheme(event.currentTarget.value)}>
        <option value="">System theme</option>
        <option value="light">Light</option>
        <option value="dark">Dark</option>
      </select>
    </header>
  );
}
