// A channel's arrows, and where their ranks are drawn.
import type { Communicator, Connection } from "../api/types";

export const SHAPES = ["ring", "tree", "mesh"] as const;
export type Shape = (typeof SHAPES)[number];

export interface Arrow {
  from: number;
  to: number;
  link?: Connection;
}

export interface Point {
  x: number;
  y: number;
}

export interface Layout {
  places: Map<number, Point>;
  width: number;
  height: number;
  /** Only on a circle is there room for the pods' names. */
  centre?: Point;
}

const STEP = 64;
const MOST_ON_A_CIRCLE = 32;
const ROW = 16;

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

export function layOut(shape: Shape, arrows: Arrow[], members: number[]): Layout {
  const ends = arrows.flatMap(({ from, to }) => [from, to]);
  const ranks = [...new Set([...ends, ...members])];
  if (shape === "tree" && arrows.length) return hang(ranks, arrows);
  if (shape !== "ring") ranks.sort((a, b) => a - b);
  return ranks.length <= MOST_ON_A_CIRCLE ? circle(ranks) : rows(ranks);
}

function circle(ranks: number[]): Layout {
  const radius = Math.max(130, (ranks.length * STEP) / (2 * Math.PI));
  const centre = { x: radius + 170, y: radius + STEP };
  const place = (rank: number, step: number): [number, Point] => {
    const angle = (2 * Math.PI * (step + 0.5)) / ranks.length;
    return [rank, { x: centre.x + radius * Math.sin(angle), y: centre.y - radius * Math.cos(angle) }];
  };
  return { places: new Map(ranks.map(place)), width: 2 * centre.x, height: 2 * centre.y, centre };
}

/** Every other row runs backwards, so that each step of a ring is short. */
function rows(ranks: number[]): Layout {
  const place = (rank: number, step: number): [number, Point] => {
    const [row, column] = [Math.floor(step / ROW), step % ROW];
    return [rank, { x: (row % 2 ? ROW - column : column + 1) * STEP, y: (row + 0.5) * STEP }];
  };
  return {
    places: new Map(ranks.map(place)),
    width: (ROW + 1) * STEP,
    height: Math.ceil(ranks.length / ROW) * STEP,
  };
}

/** The root is on the left. A rank's first child is level with it, and each further one starts a row. */
function hang(ranks: number[], arrows: Arrow[]): Layout {
  const children = Map.groupBy(arrows, ({ to }) => to);
  const hasParent = new Set(arrows.map(({ from }) => from));
  const places = new Map<number, Point>();
  // The last are for a log in which parents go round in a circle.
  const roots = [...ranks.filter((rank) => !hasParent.has(rank)), ...ranks];
  const pending = roots.reverse().map((rank) => ({ rank, depth: 0, startsRow: true }));
  let [row, deepest] = [0, 0];
  for (let next; (next = pending.pop());) {
    const { rank, depth, startsRow } = next;
    if (places.has(rank)) continue;
    row += Number(startsRow);
    deepest = Math.max(deepest, depth);
    places.set(rank, { x: (depth + 1) * STEP, y: (row - 0.5) * STEP });
    const own = (children.get(rank) ?? []).map(({ from }, position) => ({
      rank: from,
      depth: depth + 1,
      startsRow: position > 0,
    }));
    pending.push(...own.reverse());
  }
  return { places, width: (deepest + 2) * STEP, height: row * STEP };
}
