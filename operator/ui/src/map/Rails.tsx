import { useMemo } from "preact/hooks";
import { open } from "../address";
import type { NodeOutline, Overview } from "../api/types";
import { hinted } from "../hint/HintLayer";
import { type Grid, gpuPlace } from "./geometry";

interface Props {
  overview: Overview;
  /** Those on the map, which may be fewer than the overview's. */
  nodes: NodeOutline[];
  grid: Grid;
  shown: number[];
  current: number;
}

/** The connections that a job is seen to have. Failing those, its nodes are joined one to the next on each rail. */
export function Rails({ overview, nodes, grid, shown, current }: Props) {
  const positions = useMemo(() => new Map(nodes.map((node, position) => [node, position])), [nodes]);
  const inFrame = new Set(shown);
  const lines = overview.rails.flatMap(({ job, rail, gpus, observed }) => {
    const ends = gpus.flatMap(([number = 0, gpu = 0]) => {
      const node = overview.nodes[number];
      const position = node && positions.get(node);
      if (!node || position === undefined) return [];
      const [centre, offset] = [grid.centre(position), gpuPlace(gpu, node.gpus.length)];
      const isDown = node.gpus[gpu]?.nicDown;
      return [
        { node: node.name, gpu, isDown, position, x: centre.x + offset.x, y: centre.y + offset.y, offset },
      ];
    });
    return ends.flatMap((from, step) => {
      const to = ends[step + 1];
      // In a long chain, the way from one row's end to the next one's start would cross all between.
      return to &&
        (inFrame.has(from.position) || inFrame.has(to.position)) &&
        (ends.length <= 8 || to.x > from.x)
        ? [{ job, rail, observed, from, to }]
        : [];
    });
  });
  return (
    <>
      {lines.map(({ job, rail, observed, from, to }) => {
        const isDown = from.isDown || to.isDown;
        const [label, bow] = [
          `Rail ${rail} of ${job.name} from ${from.node} to ${to.node}`,
          Math.sign(from.offset.y + to.offset.y || -1),
        ];
        // It leaves each square by the edge that faces away from the node's middle, and covers none.
        const [start, end] = [from, to].map(({ x, y, offset }) => ({ x, y: y + (bow * offset.side) / 2 }));
        if (!start || !end) return null;
        const reach = bow * (44 - Math.abs(from.offset.y) / 3);
        const path = `M${start.x} ${start.y}C${start.x} ${start.y + reach} ${end.x} ${end.y + reach} ${end.x} ${end.y}`;
        return (
          <g
            key={[job.namespace, label, from.gpu, to.gpu].join()}
            class={isDown ? "line rail down" : "line rail"}
            role="img"
            aria-label={isDown ? `${label}: a NIC is down` : label}
            tabindex={from.position === current ? 0 : -1}
            onClick={() => open({ namespace: job.namespace, job: job.name })}
            {...hinted({
              kind: "rail",
              rail,
              observed,
              job: job.name,
              node: from.node,
              gpu: from.gpu,
              other: to,
            })}
          >
            <path d={path} />
            <path class="reach" d={path} />
          </g>
        );
      })}
    </>
  );
}
