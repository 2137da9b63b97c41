// Fits any number of ranks into a few boxes: one node's ranks each, the nodes near it whole, and the rest together.
import type { Rank } from "../api/types";
import type { Arrow } from "./shapes";

const MOST_UNFOLDED = 24;
const MOST_NODES = 12;

export interface Box {
  /** In the order of the arrows. The first stands for the box. */
  ranks: number[];
  /** None for a rank that has not reported. */
  nodes: Set<string>;
  isFolded: boolean;
}

/** The nodes of the `wanted` ranks stay unfolded. */
export function fold(ranks: number[], members: Map<number, Rank>, arrows: Arrow[], wanted: number[]): Box[] {
  const nodeOf = (rank: number) => members.get(rank)?.node ?? members.get(rank)?.host ?? "";
  const box = (ranks: number[], isFolded: boolean) => ({
    ranks,
    nodes: new Set(ranks.map(nodeOf).filter(Boolean)),
    isFolded,
  });
  if (ranks.length <= MOST_UNFOLDED) return ranks.map((rank) => box([rank], false));

  const open = new Set([...wanted, ...ranks].slice(0, Math.max(1, wanted.length)).map(nodeOf));
  const anchors = nearest(
    [...open],
    arrows.map(({ from, to }) => [nodeOf(from), nodeOf(to)]),
  );
  const ofOpen = new Set(
    [...wanted, ...ranks.filter((rank) => nodeOf(rank) && open.has(nodeOf(rank)))].slice(0, MOST_UNFOLDED),
  );
  const keyOf = (rank: number) => {
    const [node, anchor] = [nodeOf(rank), anchors.get(nodeOf(rank))];
    return ofOpen.has(rank) ? rank : anchor === node ? `on ${node}` : `beyond ${anchor}`;
  };
  return [...Map.groupBy(ranks, keyOf)].map(([key, own]) => box(own, typeof key === "string"));
}

/** Walks outwards. Each of the first nodes is its own anchor, and a later one has that of the node before it. */
function nearest(starts: string[], links: [string, string][]): Map<string, string> {
  const neighbours = Map.groupBy(
    links.flatMap(
      ([a, b]) =>
        [
          [a, b],
          [b, a],
        ] as const,
    ),
    ([from]) => from,
  );
  const anchors = new Map(starts.map((node) => [node, node]));
  for (const [node, anchor] of anchors) {
    for (const [, next] of neighbours.get(node) ?? []) {
      if (!anchors.has(next)) anchors.set(next, anchors.size < MOST_NODES ? next : anchor);
    }
  }
  return anchors;
}
