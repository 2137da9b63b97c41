import type { NodeDetail } from "../api/types";
import { memory, ranges, rate, stateName, withUnit } from "../format";
import { Badge } from "../frame/Problems";
import { hinted } from "../hint/HintLayer";
import { Swatch } from "../map/Square";
import { Mark, type Share, foremost } from "./shares";
import type { Branch, Device } from "./tree";

interface Context {
  node: NodeDetail;
  shares: Share[];
}

export function Branches({ branches, ...context }: Context & { branches: Branch[] }) {
  const badges = (places: string[]) =>
    context.node.problems
      .filter(({ subject, device }) => places.includes(device?.address ?? subject))
      .map((problem, position) => <Badge key={position} problem={problem} />);
  return (
    <div class="branches">
      {branches.map((branch) => {
        if (branch.kind === "switch") {
          const { addresses, ends, branches } = branch;
          const title = addresses.length > 1 ? "PCIe switches" : "PCIe switch";
          return (
            <section key={addresses[0]} class="box switch" aria-label={`${title} ${addresses.join(" ")}`}>
              <h5>
                {title} <span class="quiet">{addresses.join(" › ")}</span> {badges(ends)}
              </h5>
              <Branches {...context} branches={branches} />
            </section>
          );
        }
        const { address, kind, links } = branch;
        const holders = context.shares.filter(
          ({ gpus, nics }) => gpus.includes(address) || nics.includes(address),
        );
        const { name, text, partner, swatch, subject } = describe(branch, context.node);
        const holder = foremost(holders);
        return (
          <div
            key={address}
            class={`device ${kind} ${holder?.className ?? ""}`}
            role="group"
            aria-label={name}
            {...(subject && { tabIndex: 0, ...hinted(subject) })}
          >
            <div>
              {swatch && <Swatch gpu={swatch} />}
              <strong>{name}</strong>
              {holders.map((share) => (
                <Mark key={share.id} share={share} />
              ))}
            </div>
            <div class="quiet">{text}</div>
            {partner && <div class="quiet">{partner}</div>}
            {badges([address, ...(links.at(-1) ?? [])])}
          </div>
        );
      })}
    </div>
  );
}

function describe({ kind, address }: Device, { name: node, gpus, nics, topology }: NodeDetail) {
  const isIt = (device: { address: string }) => device.address === address;
  const [gpu, nic] = [gpus.find(isIt), nics.find(isIt)];
  if (kind === "gpu" && gpu) {
    const use = gpu.sample?.utilizationPercent;
    const text = use == null || gpu.state === "free" ? stateName(gpu) : `${use}% · ${memory(gpu)}`;
    return {
      name: `GPU ${gpu.index}`,
      text,
      partner: gpu.nics.length > 0 && `with ${gpu.nics.map(({ name }) => name).join(", ")} (${gpu.path})`,
      swatch: gpu,
      subject: { kind, node, gpu: gpus.indexOf(gpu) },
    };
  }
  if (kind === "nic" && nic) {
    const { rail, role } = topology.nics.find(isIt) ?? {};
    const use = nic.down
      ? "down"
      : nic.traffic
        ? `Tx ${rate(nic.traffic.tx)}`
        : withUnit(nic.rateGbps, " Gb/s");
    const users = gpus.filter((gpu) => gpu.nics.some(isIt)).map(({ index }) => index);
    return {
      name: nic.name,
      partner: users.length > 0 && `for GPU ${ranges(users)}`,
      text: `${rail == null ? role : `rail ${rail}`} · ${use}`,
      subject: { kind, node, address },
    };
  }
  if (kind === "function") {
    const own = topology.nics.filter(({ dataDirect }) => dataDirect?.address === address);
    return { name: "Data Direct", text: `of ${own.map((it) => it.rdmaDevice ?? it.address).join(", ")}` };
  }
  return { name: topology.drives.find(isIt)?.name ?? address, text: "NVMe drive" };
}
