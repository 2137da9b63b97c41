// What `kubectl topo capacity` prints.
import { routes, useLive } from "../api/live";
import { UNKNOWN } from "../format";
import { Notice, Screen } from "../frame/states";

export function Capacity() {
  return (
    <Screen live={useLive(routes.capacity())} class="tabular">
      {({ kinds }) =>
        kinds.length === 0 ? (
          <Notice title="No node offers pairs">
            <p>Topo counts no capacity on nodes that it only observes.</p>
          </Notice>
        ) : (
          <>
            <div class="tools">
              <h2>Capacity</h2>
              <span class="quiet">
                Each of the last columns says how many aligned pods of that size fit, if no others come.
              </span>
            </div>
            <div class="scroll">
              <table>
                <thead>
                  <tr>
                    <th>GPU model</th>
                    <th>Network</th>
                    <th class="number">Free nodes</th>
                    <th class="number">Free pairs</th>
                    <th>In use or withheld</th>
                    {kinds[0]?.alignedPods.map(({ pairs }) => (
                      <th key={pairs} class="number">
                        Pods of {pairs}
                      </th>
                    ))}
                  </tr>
                </thead>
                <tbody>
                  {kinds.map(
                    (
                      { model, linkLayer, pairsPerRail, nodes, freeNodes, pairs, freePairs, alignedPods },
                      position,
                    ) => (
                      <tr key={position}>
                        <td>
                          {model ?? UNKNOWN}{" "}
                          {pairsPerRail > 1 && <small>{pairsPerRail} pairs on each rail</small>}
                        </td>
                        <td>{linkLayer ?? UNKNOWN}</td>
                        <td class="number">
                          {freeNodes.toLocaleString("en")} of {nodes.toLocaleString("en")}
                        </td>
                        <td class="number">
                          {freePairs.toLocaleString("en")} of {pairs.toLocaleString("en")}
                        </td>
                        <td>
                          <meter max={pairs} value={pairs - freePairs} />
                        </td>
                        {alignedPods.map(({ pairs, pods }) => (
                          <td key={pairs} class="number">
                            {pods.toLocaleString("en")}
                          </td>
                        ))}
                      </tr>
                    ),
                  )}
                </tbody>
              </table>
            </div>
          </>
        )
      }
    </Screen>
  );
}
