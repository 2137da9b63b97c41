import { useMemo } from "preact/hooks";
import { open } from "../address";
import type { NodeOutline, Wiring } from "../api/types";
import { stateName } from "../format";
import { hinted } from "../hint/HintLayer";
import { Square } from "./Square";
import { CELL, NODE_RADIUS, type Point, gpuPlace } from "./geometry";
import { LONGEST_LABEL } from "./labels";

interface Props {
  node: NodeOutline;
  caption: string;
  wiring: Wiring | undefined;
  centre: Point;
  isDetailed: boolean;
  /** Whether Tab reaches it. */
  isCurrent: boolean;
}

/** One that stays in the frame during a pan is not built again. */
export function NearNode(props: Props) {
  const { node, wiring, centre, isDetailed, isCurrent } = props;
  return useMemo(() => drawing(props), [node, wiring, centre.x, centre.y, isDetailed, isCurrent]);
}

function drawing({
  node: { name, model, stale, gpus },
  caption,
  wiring,
  centre,
  isDetailed,
  isCurrent,
}: Props) {
  const tabindex = isCurrent ? 0 : -1;
  const place = (index: number) => gpuPlace(index, gpus.length);
  const isSick = gpus.some((gpu) => gpu.state === "abnormal" && !gpu.outside);
  const link = (gpu: number, peer?: number) => {
    const [from, to] = [place(gpu), peer === undefined ? { x: 0, y: 0 } : place(peer)];
    const carries = (from: number, to: number) =>
      ((gpus[from]?.busyLinks ?? 0) >>> to) & 1 &&
      !gpus[from]?.outside &&
      gpus[from]?.team === gpus[to]?.team;
    const isBusy = carries(gpu, peer ?? gpu) && carries(peer ?? gpu, gpu);
    const [dx, dy] = [to.x - from.x, to.y - from.y];
    // It is drawn after the squares, so that Tab comes to those first, and must end at their edges.
    const inset = from.side / 2 / Math.max(Math.abs(dx), Math.abs(dy), 1);
    const end = peer === undefined ? 1 : 1 - inset;
    const path = `M${from.x + dx * inset} ${from.y + dy * inset} ${from.x + dx * end} ${from.y + dy * end}`;
    const label = `${wiring?.name} from GPU ${gpu} to ${peer === undefined ? "the switches" : `GPU ${peer}`} of ${name}`;
    return (
      <g
        key={label}
        class={isBusy ? "line busy" : "line"}
        role="img"
        aria-label={label}
        tabindex={tabindex}
        {...hinted({ kind: "link", node: name, gpu, peer })}
      >
        <path d={path} />
        <path class="reach" d={path} />
      </g>
    );
  };
  return (
    <g
      class={`node${stale ? " stale" : ""}${isSick ? " sick" : ""}`}
      transform={`translate(${centre.x} ${centre.y})`}
      onClick={() => open({ node: name })}
      onKeyDown={(event) => event.key === "Enter" && open({ node: name })}
    >
      <circle
        class="outline"
        r={NODE_RADIUS}
        role="link"
        aria-label={`Node ${name}`}
        tabindex={tabindex}
        {...hinted({ kind: "node", node: name })}
      />
      {gpus.map((gpu, index) => {
        const { x, y, side } = place(index);
        return (
          <g
            key={index}
            class={gpu.outside ? "gpu outside" : "gpu"}
            transform={`translate(${x} ${y}) scale(${side / 20})`}
            role="img"
            aria-label={`GPU ${index} of ${name}: ${stateName(gpu)}${gpu.warned ? ", with a warning" : ""}`}
            tabindex={tabindex}
            {...hinted({ kind: "gpu", node: name, gpu: index })}
          >
            <Square gpu={gpu} label={isDetailed ? index : undefined} />
          </g>
        );
      })}
      {isDetailed && wiring?.direct.map(([gpu = 0, peer]) => link(gpu, peer))}
      {isDetailed && wiring?.switched.map((gpu) => link(gpu))}
      {isDetailed && Boolean(wiring?.switched.length) && <circle class="hub" r={5} />}
      <text
        class="name"
        y={NODE_RADIUS + 16}
        lengthAdjust="spacingAndGlyphs"
        textLength={caption.length > LONGEST_LABEL ? CELL.width - 8 : undefined}
      >
        {caption}
      </text>
      {isDetailed && (
        <text class="model" y={NODE_RADIUS + 29}>
          {stale ? "stale" : model}
        </text>
      )}
    </g>
  );
}
