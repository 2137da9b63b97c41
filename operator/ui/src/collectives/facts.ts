// What the cards of a rank and of an arrow say.
import type { Communicator, Connection, Rank, Verdict } from "../api/types";
import { UNKNOWN, counted, traffic, withUnit } from "../format";
import type { Content, Rows } from "../hint/cards";
import type { Arrow } from "./shapes";

export function rankFacts(rank: number, member: Rank | undefined, verdict: Verdict | undefined): Content {
  const rows: Rows = member
    ? [
        ["Pod", member.host],
        ["Node", member.node ?? UNKNOWN],
        ["GPU", member.gpu ?? UNKNOWN],
        ["Process", `${member.pid} · ${member.phase}`],
        ["Operations", withUnit(member.operations)],
      ]
    : [["State", "It has not reported."]];
  if (verdict) rows.unshift(["Verdict", `${verdict.kind} (${verdict.cause})`]);
  return { title: `Rank ${rank}`, rows };
}

export function arrowFacts({ from, to, link }: Arrow, communicator: Communicator, channel: number): Content {
  const network = (link?.sender ?? link?.receiver)?.network;
  const rows: Rows = [
    ["Library", communicator.library ?? UNKNOWN],
    ["Communicator", `${communicator.id ?? "without an ID"} · ${counted(communicator.ranks, "rank")}`],
    ["Channel", String(channel)],
    ["Transport", link ? [link.transport, network].filter(Boolean).join(" · ") : "unknown"],
  ];
  if (link?.transport === "NET") {
    rows.push(["Sent", tally(link.sent)], ["Received", tally(link.received)]);
    rows.push(...end("Sender", link.sender), ...end("Receiver", link.receiver));
  }
  return { title: `Rank ${from} to rank ${to}`, rows };
}

const tally = (count: Connection["sent"]) =>
  count
    ? `${counted(count.steps, "step")} · ${Math.round(count.bytes / 1e6).toLocaleString("en")} MB`
    : UNKNOWN;

function end(name: string, known: Connection["sender"]): Rows {
  if (!known) return [];
  const { nic, device, relay, gpuDirect, nicTraffic } = known;
  const direct = gpuDirect == null ? "unknown" : gpuDirect ? "on" : "off";
  const way = `${nic ?? `NIC ${device}`}${relay == null ? "" : ` through rank ${relay}`} · GPUDirect ${direct}`;
  return nicTraffic
    ? [
        [name, way],
        ["Its NIC in all", traffic(nicTraffic)],
      ]
    : [[name, way]];
}
