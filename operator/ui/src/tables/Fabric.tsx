// One leaf group's nodes by its rails, with where each cable ends.
import { type Address, Link, adjust } from "../address";
import { routes, useSteady } from "../api/live";
import type { Cable } from "../api/types";
import { counted } from "../format";
import { Fix } from "../frame/Problems";
import { Notice, Screen } from "../frame/states";

const CABLINGS = {
  RailOptimized: "Each rail has its leaf.",
  Flat: "The leaves do not follow the rails.",
  Unknown: "Too few nodes know their neighbours to tell which cable is right.",
};
const NEEDS =
  "On Ethernet the switches must send LLDP, on InfiniBand the node needs the module ib_umad, and fabric.discovery must be on.";

export function Fabric({ address }: { address: Address }) {
  return (
    <Screen live={useSteady(routes.fabric(address.group))} class="tabular">
      {({ groups, silentNodes, chosen, leaves, nodes }) => {
        const group = groups.find(({ name }) => name === chosen);
        if (!group) {
          return (
            <Notice title="No NIC knows its switch">
              <p>{NEEDS}</p>
            </Notice>
          );
        }
        const rails = [...new Set(nodes.flatMap(({ cables }) => cables.map(({ rail }) => rail)))].sort(
          (a, b) => a - b,
        );
        return (
          <>
            <div class="tools">
              <h2>{counted(groups.length, "leaf group")}</h2>
              <select
                aria-label="Leaf group"
                value={group.name}
                onChange={(event) => adjust({ group: event.currentTarget.value })}
              >
                {groups.map(({ name, nodes, badCables }) => (
                  <option key={name} value={name}>
                    {name}: {counted(nodes, "node")}
                    {badCables > 0 && `, ${counted(badCables, "bad cable")}`}
                  </option>
                ))}
              </select>
              <span class="quiet">
                {CABLINGS[group.cabling]}{" "}
                {nodes.length < group.nodes && `These are ${nodes.length} of its nodes.`}{" "}
                {silentNodes > 0 && `No switch is known of ${counted(silentNodes, "node")}. ${NEEDS}`}
              </span>
            </div>
            <div class="scroll">
              <table class="cables">
                <thead>
                  <tr>
                    <th>Node</th>
                    {rails.map((rail) => (
                      <th key={rail}>
                        Rail {rail}{" "}
                        <small>
                          {leaves
                            .filter((leaf) => leaf.rails.includes(rail))
                            .map(({ name }) => name)
                            .join(", ")}
                        </small>
                      </th>
                    ))}
                  </tr>
                </thead>
                <tbody>
                  {nodes.map(({ name, cables }) => (
                    <tr key={name}>
                      <th scope="row">
                        <Link to={{ node: name }}>{name}</Link>
                      </th>
                      {rails.map((rail) => (
                        <td key={rail}>
                          {cables
                            .filter((cable) => cable.rail === rail)
                            .map((cable, position) => (
                              <End key={position} cable={cable} />
                            ))}
                        </td>
                      ))}
                    </tr>
                  ))}
                </tbody>
              </table>
            </div>
          </>
        );
      }}
    </Screen>
  );
}

function End({ cable: { nic, switch: leaf, port, down, miscabled } }: { cable: Cable }) {
  const codes = [miscabled && "NicMiscabled", down && "down"].filter(Boolean).join(", ");
  return (
    <div
      class={`cell${down ? " sick" : miscabled ? " odd" : ""}`}
      role="group"
      aria-label={codes ? `${nic}: ${codes}` : nic}
    >
      <b>{nic}</b>
      <div>
        {leaf} port {port}
      </div>
      <div class="codes">{codes}</div>
      <Fix text={miscabled} />
    </div>
  );
}
