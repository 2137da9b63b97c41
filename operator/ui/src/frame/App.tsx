import { useEffect } from "preact/hooks";
import { type Address, scopeOf, useAddress } from "../address";
import { routes, useLive } from "../api/live";
import type { Overview } from "../api/types";
import { Collectives } from "../collectives/Collectives";
import { HintLayer } from "../hint/HintLayer";
import { JobGrid } from "../job/JobGrid";
import { ClusterMap } from "../map/ClusterMap";
import { Inside } from "../node/Inside";
import { Capacity } from "../tables/Capacity";
import { Fabric } from "../tables/Fabric";
import { List } from "../tables/List";
import { Header } from "./Header";
import { Problems } from "./Problems";
import { Empty, NodeBanners, Screen } from "./states";

export function App() {
  const address = useAddress();
  const { view, namespace, job } = address;
  useEffect(() => {
    const subject = address.pod ?? job ?? address.node ?? namespace ?? view;
    document.title = subject ? `${subject} · Topo` : "Topo";
  }, [address]);
  const screen = () => {
    if (view === "jobs" || view === "nodes" || view === "pods")
      return <List key={view} kind={view} address={address} />;
    if (view === "capacity") return <Capacity />;
    if (view === "fabric") return <Fabric address={address} />;
    if (view === "collectives" && namespace && job)
      return <Collectives key={`${namespace}/${job}`} {...{ namespace, job, address }} />;
    return <ScopeScreen address={address} />;
  };
  return (
    <>
      <Header address={address} />
      {screen()}
      <HintLayer />
    </>
  );
}

function ScopeScreen({ address }: { address: Address }) {
  const route = routes.overview(scopeOf(address));
  const live = useLive(route);
  return (
    <Screen
      key={route}
      live={live}
      class="with-problems"
      banners={live.data && <NodeBanners overview={live.data} />}
    >
      {(overview) => (
        <>
          <Picture address={address} overview={overview} />
          <Problems overview={overview} />
        </>
      )}
    </Screen>
  );
}

function Picture({ address, overview }: { address: Address; overview: Overview }) {
  const { namespace, job, pod, node } = address;
  const [first] = overview.nodes;
  const detail =
    node || pod
      ? first && <Inside node={first.name} scope={scopeOf(address)} />
      : namespace && job && <JobGrid namespace={namespace} name={job} address={address} />;
  return (
    <div class={first && detail ? "picture with-detail" : "picture"}>
      {first ? (
        <ClusterMap overview={overview} address={address} />
      ) : (
        !detail && <Empty address={address} pod={overview.pod} />
      )}
      {detail}
    </div>
  );
}
