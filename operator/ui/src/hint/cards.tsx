import { Fragment } from "preact";
import { currentAddress, scopeOf } from "../address";
import { type Live, routes, useLive } from "../api/live";
import type { LiveGpu, LiveNic, NodeDetail } from "../api/types";
import { UNKNOWN, counted, memory, rate, stateName, traffic, withUnit } from "../format";

/** The pointer passes over many things on its way. */
const POINTING_MS = 60;

interface End {
  node: string;
  gpu: number;
}

/** It has its rows already, or they are asked for. */
export type Subject = ({ kind: "facts" } & Content) | OnNode;

type OnNode =
  | { kind: "node"; node: string }
  | ({ kind: "gpu" } & End)
  | { kind: "nic"; node: string; address: string }
  /** Without a peer, it leads to the switches. */
  | ({ kind: "link"; peer?: number } & End)
  | ({ kind: "rail"; rail: number; observed?: boolean; job: string; other: End } & End);

export type Rows = [string, string][];

export interface Content {
  title: string;
  rows: Rows;
}

export const Card = ({ subject }: { subject: Subject }) =>
  subject.kind === "facts" ? <Facts content={subject} /> : <LiveCard subject={subject} />;

function LiveCard({ subject }: { subject: OnNode }) {
  const scope = scopeOf(currentAddress());
  const own = useLive(routes.node(subject.node, scope), POINTING_MS);
  const other = useLive(
    subject.kind === "rail" ? routes.node(subject.other.node, scope) : undefined,
    POINTING_MS,
  );
  const content = own.data && describe(subject, own.data, other);
  if (!content) return <p class="quiet">{own.failure?.message ?? `${subject.node}…`}</p>;
  return <Facts content={content} />;
}

function Facts({ content }: { content: Content }) {
  return (
    <>
      <h3>{content.title}</h3>
      <dl>
        {content.rows.map(([name, value], position) => (
          <Fragment key={position}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
      </dl>
    </>
  );
}

function describe(subject: OnNode, node: NodeDetail, other: Live<NodeDetail>): Content | undefined {
  if (subject.kind === "node") return nodeCard(node);
  if (subject.kind === "nic") {
    const nic = node.nics.find(({ address }) => address === subject.address);
    return nic && nicCard(nic);
  }
  const gpu = node.gpus[subject.gpu];
  if (!gpu) return undefined;
  if (subject.kind === "gpu") return gpuCard(gpu, node);
  if (subject.kind === "link")
    return linkCard(gpu, subject.peer === undefined ? undefined : node.gpus[subject.peer]);
  const ends = [gpu, other.data?.gpus[subject.other.gpu]].filter((end) => end !== undefined);
  const rows = ends.flatMap(({ node, nics }): Rows =>
    nics.map((nic) => [`${node} ${nic.name}`, nic.down ? "down" : traffic(nic.traffic)]),
  );
  const source = subject.observed ? "the job's logs or counters" : "the pods' rails";
  return { title: `Rail ${subject.rail} of ${subject.job}`, rows: [...rows, ["Known from", source]] };
}

const linkName = ({ vendor }: LiveGpu) => (vendor === "amd" ? "xGMI" : "NVLink");

function nodeCard({ name, instanceId, gpus, pods, problems }: NodeDetail): Content {
  return {
    title: name,
    rows: [
      ["Instance ID", instanceId ?? UNKNOWN],
      ["GPUs", `${gpus.length} × ${gpus[0]?.model ?? "of an unknown model"}`],
      ["In use by", counted(pods.length, "pod")],
      ["Problems", [...new Set(problems.map(({ code }) => code))].join(", ") || "none"],
    ],
  };
}

function gpuCard(gpu: LiveGpu, { problems }: NodeDetail): Content {
  const { sample } = gpu;
  const title = `GPU ${gpu.index} of ${gpu.node}`;
  const state: Rows[number] = ["State", [stateName(gpu), ...gpu.findings].join(" · ")];
  if (gpu.state === "hidden") return { title, rows: [state] };
  const slowed = sample?.throttle && sample.throttle !== "none" ? ` · throttled (${sample.throttle})` : "";
  const bothWays = sample?.pcieBytesPerSecond;
  const devices = [gpu, ...gpu.nics].map(({ address }) => address);
  const outages = problems.filter(
    ({ code, device }) =>
      [gpu.outOfService, "Recovering"].includes(code) && (!device || devices.includes(device.address)),
  );
  return {
    title,
    rows: [
      state,
      ...outages.slice(0, 1).map(({ message }): Rows[number] => ["Out of service", message]),
      ["Utilisation", withUnit(sample?.utilizationPercent, "%")],
      ["Memory", memory(gpu)],
      [
        "Power, heat",
        `${withUnit(sample?.powerWatts, " W")} · ${withUnit(sample?.temperatureCelsius, " °C")}${slowed}`,
      ],
      gpu.vendor === "amd"
        ? [
            "RAS errors",
            `${withUnit(sample?.uncorrectableErrors)} uncorrectable · ${withUnit(sample?.correctableErrors)} corrected`,
          ]
        : ["Xids", withUnit(sample?.xids)],
      [linkName(gpu), traffic(sample?.links)],
      ["PCIe", bothWays == null ? traffic(sample?.pcie) : `${rate(bothWays)} both ways`],
      [
        "NIC",
        gpu.nics.length
          ? `${gpu.nics.map(({ name }) => name).join(", ")} · rail ${withUnit(gpu.rail)} · ${gpu.path ?? UNKNOWN}`
          : "none",
      ],
      ...gpu.nics.map((nic): Rows[number] => [nic.name, nic.down ? "down" : traffic(nic.traffic)]),
      ["Pod", gpu.pods.map(({ namespace, name }) => `${namespace}/${name}`).join(", ") || "none"],
      ["Device", `${gpu.model ?? ""} ${gpu.address}`],
    ],
  };
}

/** Where the driver does not say which link leads where, each end's total is all that is known. */
function linkCard(gpu: LiveGpu, peer: LiveGpu | undefined): Content {
  const between = gpu.sample?.peers?.find((link) => link.peer === peer?.address)?.traffic;
  const ends = peer ? [gpu, peer] : [gpu];
  return {
    title: `${linkName(gpu)} from GPU ${gpu.index} to ${peer ? `GPU ${peer.index}` : "the switches"}`,
    rows: between
      ? [["Traffic", traffic(between)]]
      : ends.map((end) => [`All links of GPU ${end.index}`, traffic(end.sample?.links)]),
  };
}

function nicCard({ name, address, down, rateGbps, ports }: LiveNic): Content {
  const often = (count: number | null | undefined) =>
    withUnit(count == null ? null : Number(count.toPrecision(3)), "/s");
  const rows = ports.flatMap((port): Rows => [
    [`Port ${port.port}`, traffic(port.traffic)],
    ["Errors", often(port.errorsPerSecond)],
    ["Retransmits", often(port.retransmitsPerSecond)],
    ["Congestion", `notices ${often(port.congestionPerSecond)} · waits ${often(port.waitsPerSecond)}`],
  ]);
  return {
    title: name,
    rows: [["Link", down ? "down" : withUnit(rateGbps, " Gb/s")], ...rows, ["Device", address]],
  };
}
