// A node's devices as the PCIe switches group them.

export interface Device {
  kind: "gpu" | "nic" | "drive";
  address: string;
  /** The bridges above it, from the root port down. */
  pciePath: string[];
}

export interface Switch {
  kind: "switch";
  /** Those that all its devices are behind and no others, the last being its upstream port. */
  bridges: string[];
  branches: Branch[];
}

export type Branch = Device | Switch;

/** A switch is where paths part. Bridges that lead to one card only are left out. */
export function branchesOf(devices: Device[], depth = 0): Branch[] {
  const groups = new Map<string, Device[]>();
  for (const device of devices) {
    const key = device.pciePath[depth] ?? device.address;
    groups.set(key, [...(groups.get(key) ?? []), device]);
  }
  return [...groups.values()].flatMap((group): Branch[] => {
    const longest = group.map(({ pciePath }) => pciePath).reduce((a, b) => (b.length > a.length ? b : a));
    const parting = longest.findIndex((bridge, level) =>
      group.some(({ pciePath }) => pciePath[level] !== bridge),
    );
    if (parting < 0) return group;
    return [
      {
        kind: "switch",
        bridges: longest.slice(depth, parting),
        branches: branchesOf(group, Math.max(parting, depth + 1)),
      },
    ];
  });
}
