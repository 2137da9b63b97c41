// A channel's arrows.
import type { Communicator, Connection } from "../api/types";

export const SHAPES = ["ring", "tree", "mesh"] as const;
export type Shape = (typeof SHAPES)[number];

export interface Arrow {
  from: number;
  to: number;
  link?: Connection;
}

const key = (from: number, to: number) => `${from} ${to}`;

/** Those of a tree lead to the parent. The mesh has all that neither the ring nor the tree has. */
export function arrowsOf(communicator: Communicator, channel: number): Record<Shape, Arrow[]> {
  const links = communicator.links.filter((link) => link.channel === channel);
  const collective = new Map(
    links.filter((link) => !link.pointToPoint).map((link) => [key(link.from, link.to), link]),
  );
  const arrow = (from: number, to: number): Arrow => ({ from, to, link: collective.get(key(from, to)) });
  const order = communicator.rings[channel] ?? [];
  const isWhole = order.length > 1 && order.length === communicator.ranks;
  const ring = order
    .slice(0, isWhole ? undefined : -1)
    .map((from, step) => arrow(from, order[step + 1] ?? 0));
  const tree = (communicator.trees[channel] ?? []).map(([parent = 0, child = 0]) => arrow(child, parent));
  const known = new Set([...ring, ...tree].map(({ from, to }) => key(from, to)));
  tree.forEach(({ from, to }) => known.add(key(to, from)));
  const others = links.filter((link) => link.pointToPoint || !known.has(key(link.from, link.to)));
  return { ring, tree, mesh: others.map((link) => ({ from: link.from, to: link.to, link })) };
}
