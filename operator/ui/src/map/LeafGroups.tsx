// The nodes of a leaf group lie side by side, and every other group is shaded.
import type { NodeOutline } from "../api/types";
import { CELL, type Grid } from "./geometry";

/** Within a group they keep their order, and those without one come last. */
export function byLeafGroup(nodes: NodeOutline[]): NodeOutline[] {
  const { compare } = new Intl.Collator("en", { numeric: true });
  return [...nodes].sort(
    ({ leafGroup: a }, { leafGroup: b }) => Number(!a) - Number(!b) || compare(a ?? "", b ?? ""),
  );
}

/** For each node, whether its group is a shaded one. */
export function shading(nodes: NodeOutline[]): boolean[] {
  let isShaded = false;
  return nodes.map(({ leafGroup }, position) => {
    if (leafGroup !== nodes[position - 1]?.leafGroup) isShaded = !isShaded;
    return isShaded && leafGroup !== undefined;
  });
}

export function LeafGroups({ nodes, grid, shown }: { nodes: NodeOutline[]; grid: Grid; shown: number[] }) {
  const [shaded, inFrame] = [shading(nodes), new Set(shown)];
  const isFirstOfRun = (position: number) =>
    position % grid.columns === 0 ||
    !inFrame.has(position - 1) ||
    nodes[position - 1]?.leafGroup !== nodes[position]?.leafGroup;
  return (
    <g class="leaf-groups">
      {shown.map(
        (position) => shaded[position] && <rect key={position} {...grid.corner(position)} {...CELL} />,
      )}
      {shown.filter(isFirstOfRun).map((position) => {
        const [name, { x, y }] = [nodes[position]?.leafGroup, grid.corner(position)];
        return (
          name && (
            <text key={name + String(position)} x={x + 4} y={y + CELL.height - 4}>
              {name}
            </text>
          )
        );
      })}
    </g>
  );
}
