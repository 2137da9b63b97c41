import type { GpuOutline } from "../api/types";
import { OUT_OF_SERVICE, stateName } from "../format";

/** A GPU, 20 units wide around the origin. Each state has a shape of its own as well as a colour. */
export function Square({ gpu, label }: { gpu: GpuOutline; label?: number }) {
  const look = stateName(gpu) === OUT_OF_SERVICE ? "out-of-service" : gpu.state;
  const isSick = look === "abnormal";
  return (
    <g class={`square ${look}${gpu.notOffered ? " not-offered" : ""}`}>
      <rect class="body" x={-10} y={-10} width={20} height={20} rx={3} />
      {look === "low" && <rect class="level" x={-10} y={5} width={20} height={5} rx={2} />}
      {look === "out-of-service" && <path class="slash" d="M-9 9 9-9" />}
      <text y={3.6}>{label ?? (look === "noData" && "?")}</text>
      {isSick && (
        // With a number, the cross moves to a corner.
        <g transform={label === undefined ? undefined : "translate(10 -10) scale(.55)"}>
          <circle class="corner" r={10} />
          <path class="cross" d="M-5-5 5 5M5-5-5 5" />
        </g>
      )}
      {gpu.warned && !isSick && <path class="flag" d="M10-17 17-5H3z" />}
    </g>
  );
}

export function Swatch({ gpu }: { gpu: GpuOutline }) {
  return (
    <svg class="swatch" viewBox="-11 -11 22 22" aria-hidden="true">
      <Square gpu={gpu} />
    </svg>
  );
}
