import { useEffect } from "preact/hooks";
import { type Address, scopeOf, useAddress } from "../address";
import { routes, useLive } from "../api/live";
import type { Overview } from "../api/types";
import { Collectives } from "../collectives/Collectives";
import { HintLayer } from "../hint/HintLayer";
import { JobGrid } from "../job/JobGrid";
import { ClusterMap } from "../map/ClusterMap";
import { Inside } from "../node/Inside";
import { Header } from "./Header";
import { Problems } from "./Problems";
import { Banners, Empty, Unavailable } from "./states";

export function App() {
  const address = useAddress();
  const route = routes.overview(scopeOf(address));
  const live = useLive(route);
  useEffect(() => {
    document.documentElement.dataset.theme = address.theme ?? "";
    const subject = address.pod ?? address.job ?? address.node ?? address.namespace;
    document.title = subject ? `${subject} · Topo` : "Topo";
  }, [address]);
  return (
    <>
      <Header address={address} live={live} />
      {live.data ? (
        <>
          <Banners live={live} overview={live.data} />
          <main key={route} class={live.failure ? "outdated" : undefined}>
            <Picture address={address} overview={live.data} />
            <Problems overview={live.data} />
            <HintLayer />
          </main>
        </>
      ) : (
        <Unavailable failure={live.failure} />
      )}
    </>
  );
}

function Picture({ address, overview }: { address: Address; overview: Overview }) {
  const { namespace, job, pod } = address;
  const [first] = overview.nodes;
  if (namespace && job && address.view === "collectives") {
    return <Collectives namespace={namespace} job={job} address={address} />;
  }
  const detail =
    (address.node || pod) && first ? (
      <Inside node={first.name} pod={pod ? `${namespace}/${pod}` : undefined} />
    ) : (
      namespace && job && <JobGrid namespace={namespace} name={job} address={address} />
    );
  return (
    <div class={detail ? "picture with-detail" : "picture"}>
      {first ? <ClusterMap overview={overview} address={address} /> : <Empty address={address} />}
      {detail}
    </div>
  );
}
