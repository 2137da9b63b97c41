// A node's devices as the PCIe switches group them.

export interface Device {
  /** A function is the one through which a NIC reaches GPU memory. */
  kind: "gpu" | "nic" | "function" | "drive";
  address: string;
  /** From the CPU down, the ends of each link. The last link is its own. */
  links: string[][];
}

export interface Switch {
  kind: "switch";
  /** Its upstream port. With several, each of the switches has only the next below it. */
  addresses: string[];
  /** The ends of their links. */
  ends: string[];
  branches: Branch[];
}

export type Branch = Device | Switch;

export function branchesOf(devices: Device[], depth = 0): Branch[] {
  const groups = Map.groupBy(devices, ({ address, links }) => links[depth]?.at(-1) ?? address);
  return [...groups].flatMap(([address, group]): Branch[] => {
    const [own, below] = [
      group.filter((it) => it.links.length <= depth + 1),
      group.filter((it) => it.links.length > depth + 1),
    ];
    if (below.length === 0) return own;
    const [ends, branches] = [below[0]?.links[depth] ?? [], branchesOf(below, depth + 1)];
    const [only] = branches;
    if (branches.length > 1 || only?.kind !== "switch")
      return [...own, { kind: "switch", addresses: [address], ends, branches }];
    return [...own, { ...only, addresses: [address, ...only.addresses], ends: [...ends, ...only.ends] }];
  });
}
