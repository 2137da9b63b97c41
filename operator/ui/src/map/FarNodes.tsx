// Thousands of nodes, drawn once into a bitmap that panning only moves.
import { useLayoutEffect, useRef } from "preact/hooks";
import type { GpuState, NodeOutline } from "../api/types";
import { OUT_OF_SERVICE, STATES, stateName } from "../format";
import { useTheme } from "../theme";
import { shading } from "./LeafGroups";
import { CELL, type Grid, NODE_RADIUS, type View, gpuPlace } from "./geometry";

const WIDEST_BITMAP = 4096;

interface Props {
  nodes: NodeOutline[];
  grid: Grid;
  view: View;
}

export function FarNodes({ nodes, grid, view }: Props) {
  const theme = useTheme();
  const canvas = useRef<HTMLCanvasElement>(null);
  const { width, height } = grid.size;
  const scale = Math.min(
    2 ** Math.ceil(Math.log2(view.k * devicePixelRatio)),
    WIDEST_BITMAP / Math.max(width, height),
  );
  useLayoutEffect(() => {
    if (canvas.current) draw(canvas.current, nodes, grid, scale);
  }, [nodes, grid, scale, theme]);
  return (
    <canvas
      ref={canvas}
      style={{ transform: `translate(${view.x}px, ${view.y}px) scale(${view.k / scale})` }}
    />
  );
}

function draw(canvas: HTMLCanvasElement, nodes: NodeOutline[], grid: Grid, scale: number) {
  canvas.width = Math.ceil(grid.size.width * scale);
  canvas.height = Math.ceil(grid.size.height * scale);
  const context = canvas.getContext("2d");
  if (!context) return;
  const colour = (name: string) => {
    // Only a property that takes a colour resolves light-dark().
    canvas.style.color = `var(--${name})`;
    return getComputedStyle(canvas).color;
  };
  const fills = Object.fromEntries(
    Object.keys(STATES).map((state) => [state, colour(`far-${state}`)]),
  ) as Record<GpuState, string>;
  const [disc, sick, warned, paper] = [
    colour("disc"),
    colour("abnormal"),
    colour("warning"),
    colour("panel"),
  ];
  context.scale(scale, scale);
  context.fillStyle = colour("shade");
  shading(nodes).forEach((isShaded, position) => {
    const { x, y } = grid.corner(position);
    if (isShaded) context.fillRect(x, y, CELL.width, CELL.height);
  });
  nodes.forEach(({ gpus, stale }, position) => {
    const centre = grid.centre(position);
    const own = gpus.filter((gpu) => !gpu.outside);
    const isSick = own.some((gpu) => gpu.state === "abnormal");
    context.beginPath();
    context.arc(centre.x, centre.y, isSick ? NODE_RADIUS + 18 : NODE_RADIUS, 0, 2 * Math.PI);
    context.fillStyle = isSick ? sick : disc;
    context.fill();
    // From afar a square is a dot, so a node's worst news takes all of it: a solid disc, or a ring.
    if (!isSick && (stale || own.some((gpu) => gpu.warned))) {
      Object.assign(context, { strokeStyle: warned, lineWidth: 20 });
      context.setLineDash(stale ? [34, 24] : []);
      context.beginPath();
      context.arc(centre.x, centre.y, NODE_RADIUS + 8, 0, 2 * Math.PI);
      context.stroke();
    }
    gpus.forEach((gpu, index) => {
      if (gpu.outside || (isSick && gpu.state !== "abnormal")) return;
      const { x, y, side } = gpuPlace(index, gpus.length);
      context.fillStyle = isSick ? paper : fills[stateName(gpu) === OUT_OF_SERVICE ? "noData" : gpu.state];
      context.fillRect(centre.x + x - side * 0.6, centre.y + y - side * 0.6, side * 1.2, side * 1.2);
    });
  });
}
