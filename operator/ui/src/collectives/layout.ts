// Where boxes are drawn. They are known here by their positions in a list.
import type { Point, Size } from "../map/geometry";
import type { Shape } from "./shapes";

export const BOX = { width: 132, height: 38 };
const STEP = { x: 176, y: 68 };
const MOST_COLUMNS = 7;

export interface Layout extends Size {
  places: Point[];
}

/** In a tree, each edge leads from a child to its parent. */
export function layOut(shape: Shape, count: number, edges: [number, number][]): Layout {
  const cells =
    shape === "ring" ? loop(count) : shape === "tree" && edges.length ? hang(count, edges) : ellipse(count);
  const places = cells.map(({ x, y }) => ({ x: (x + 0.5) * STEP.x, y: (y + 0.5) * STEP.y }));
  const extent = (axis: "x" | "y") => Math.max(0, ...places.map((place) => place[axis])) + STEP[axis] / 2;
  return { places, width: extent("x"), height: extent("y") };
}

/** Clockwise around a rectangle. */
function loop(count: number): Point[] {
  const columns = Math.min(MOST_COLUMNS, Math.ceil(count / 2), Math.ceil(count / 4) + 1);
  const side = Math.max(0, Math.ceil((count - 2 * columns) / 2));
  return Array.from({ length: count }, (_, step) => {
    const back = step - columns - side;
    if (step < columns) return { x: step, y: 0 };
    if (back < 0) return { x: columns - 1, y: step - columns + 1 };
    return back < columns ? { x: columns - 1 - back, y: side + 1 } : { x: 0, y: side + columns - back };
  });
}

function ellipse(count: number): Point[] {
  const [across, down] = [Math.max(1.2, count / 7), Math.max(1.6, count / 6)];
  return Array.from({ length: count }, (_, step) => {
    const angle = (2 * Math.PI * (step + 0.5)) / count;
    return { x: across * (1 + Math.sin(angle)), y: down * (1 - Math.cos(angle)) };
  });
}

/** The root is at the top. A box's first child is below it, and each further one starts a column. */
function hang(count: number, edges: [number, number][]): Point[] {
  const [children, all] = [Map.groupBy(edges, ([, parent]) => parent), [...Array(count).keys()]];
  const places: Point[] = [];
  let column = -1;
  const place = (box: number, y: number, startsColumn: boolean) => {
    if (places[box]) return;
    column += Number(startsColumn);
    places[box] = { x: column, y };
    children
      .get(box)
      ?.filter(([child]) => !places[child])
      .forEach(([child], position) => place(child, y + 1, position > 0));
  };
  // The second pass is for a log in which parents go round in a circle.
  [...all.filter((box) => edges.every(([child]) => child !== box)), ...all].forEach((box) =>
    place(box, 0, true),
  );
  return places;
}
