// What the cards of a rank and of an arrow say.
import type { Communicator, Connection, Rank, Verdict } from "../api/types";
import { UNKNOWN, counted, traffic } from "../format";
import type { Content, Rows } from "../hint/cards";
import type { Arrow } from "./shapes";

const PHASES = { Starting: "joining", Ready: "joined", Destroyed: "left", Aborted: "aborted" };
const NEEDS_PROFILER =
  'not counted: that needs the annotation topo.io/collectives: "true", and NCCL 2.23 or later';

/** In a word. What it last said is no longer true of a rank that does not run. */
export function rankState(member: Rank | undefined): string {
  if (!member) return "not reported";
  return member.stopped && ["Starting", "Ready"].includes(member.phase)
    ? "not running"
    : PHASES[member.phase];
}

export function rankFacts(rank: number, member: Rank | undefined, verdict: Verdict | undefined): Content {
  const rows: Rows = member
    ? [
        ["Pod", member.host],
        ["Node", member.node ?? UNKNOWN],
        ["GPU", member.gpu ?? UNKNOWN],
        ["Process", `${member.pid} · ${rankState(member)}`],
        ["Operations", member.operations?.toLocaleString("en") ?? NEEDS_PROFILER],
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
    const count = (rank: number, own: Connection["sent"]) =>
      tally(
        own,
        communicator.members.find((it) => it.rank === rank),
      );
    rows.push(["Sent", count(from, link.sent)], ["Received", count(to, link.received)]);
    rows.push(...end("Sender", link.sender), ...end("Receiver", link.receiver));
  } else if (link) {
    rows.push(["Traffic", "not counted: NCCL reports only transfers over the network"]);
  }
  return { title: `Rank ${from} to rank ${to}`, rows };
}

function tally(count: Connection["sent"], member: Rank | undefined): string {
  if (count)
    return `${counted(count.steps, "step")} · ${Math.round(count.bytes / 1e6).toLocaleString("en")} MB`;
  if (!member) return "unknown: the rank has not reported";
  return member.operations == null ? NEEDS_PROFILER : "no transfer has been counted";
}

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
