// Where things lie on the map, in its own units. Nodes fill a grid, so any is found without a search.

export const CELL = { width: 168, height: 176 };
export const NODE_RADIUS = 64;

export interface Point {
  x: number;
  y: number;
}

export interface Size {
  width: number;
  height: number;
}

/** A point of the map is shown at `k` times its coordinates, plus `x` and `y`. */
export interface View extends Point {
  k: number;
}

export class Grid {
  readonly columns: number;
  readonly rows: number;

  /** It has about the shape of the frame. */
  constructor(
    readonly count: number,
    frame: Size,
  ) {
    const ideal = Math.sqrt((count * frame.width * CELL.height) / (frame.height * CELL.width));
    const scale = (columns: number) =>
      Math.min(
        frame.width / (columns * CELL.width),
        frame.height / (Math.ceil(count / columns) * CELL.height),
      );
    const candidates = [Math.ceil(ideal), Math.floor(ideal), count].map((columns) =>
      Math.max(1, Math.min(count, columns)),
    );
    // Rails look best within a row, so a wider grid wins if it is nearly as large.
    const best = Math.max(...candidates.map(scale));
    this.columns = Math.max(...candidates.filter((columns) => scale(columns) >= 0.85 * best));
    this.rows = Math.max(1, Math.ceil(count / this.columns));
  }

  get size(): Size {
    return { width: this.columns * CELL.width, height: this.rows * CELL.height };
  }

  corner(position: number): Point {
    return {
      x: (position % this.columns) * CELL.width,
      y: Math.floor(position / this.columns) * CELL.height,
    };
  }

  centre(position: number): Point {
    const { x, y } = this.corner(position);
    return { x: x + CELL.width / 2, y: y + NODE_RADIUS + 10 };
  }

  /** The positions whose cells touch the rectangle. */
  within(from: Point, to: Point): number[] {
    const positions = [];
    const [left, right] = [
      Math.max(0, Math.floor(from.x / CELL.width)),
      Math.min(this.columns - 1, to.x / CELL.width),
    ];
    for (
      let row = Math.max(0, Math.floor(from.y / CELL.height));
      row < this.rows && row <= to.y / CELL.height;
      row++
    ) {
      for (let column = left; column <= right; column++) positions.push(row * this.columns + column);
    }
    return positions.filter((position) => position < this.count);
  }

  /** The view that shows all of it. */
  fit(frame: Size): View {
    const { width, height } = this.size;
    const k = Math.min(2.4, (0.96 * frame.width) / width, (0.96 * frame.height) / height);
    return { k, x: (frame.width - k * width) / 2, y: (frame.height - k * height) / 2 };
  }
}

/** A node's GPUs stand in a ring, clockwise from the top. */
export function gpuPlace(index: number, count: number): Point & { side: number } {
  const radius = count === 1 ? 0 : count <= 8 ? 44 : 50;
  const angle = (2 * Math.PI * (index + 0.5)) / count;
  return {
    x: radius * Math.sin(angle),
    y: -radius * Math.cos(angle),
    side: Math.min(22, (4.2 * (radius || 50)) / count),
  };
}
