import { useMemo } from "preact/hooks";
import type { GpuStatus, Overview } from "../api/types";
import { stateName } from "../format";
import { Swatch } from "./Square";

const USUAL: GpuStatus[] = [
  { state: "high" },
  { state: "low" },
  { state: "free" },
  { state: "abnormal" },
  { state: "noData" },
];
const RARE: GpuStatus[] = [
  { state: "hidden" },
  { state: "free", notOffered: true },
  { state: "free", outOfService: "any" },
];

export function Legend({ overview }: { overview: Overview }) {
  const { counts, warned, isAnyDown } = useMemo(() => {
    const gpus = overview.nodes.flatMap((node) => node.gpus).filter((gpu) => !gpu.outside);
    return {
      counts: Map.groupBy(gpus, stateName),
      warned: gpus.filter((gpu) => gpu.warned && gpu.state !== "abnormal").length,
      isAnyDown: overview.rails.length > 0 && gpus.some((gpu) => gpu.nicDown),
    };
  }, [overview]);
  const count = (status: GpuStatus) => counts.get(stateName(status))?.length ?? 0;
  return (
    <ul class="legend" aria-label="Legend">
      {[...USUAL, ...RARE.filter(count)].map((status) => (
        <li key={stateName(status)}>
          <Swatch gpu={status} /> {stateName(status)} <b>{count(status).toLocaleString("en")}</b>
        </li>
      ))}
      <li>
        <svg class="swatch square" viewBox="2 -19 16 16" aria-hidden="true">
          <path class="flag" d="M10-17 17-5H3z" />
        </svg>{" "}
        Warning <b>{warned.toLocaleString("en")}</b>
      </li>
      <li>
        <i class="stroke" /> Link in use
      </li>
      <li>
        <i class="stroke rail" /> Rail
      </li>
      {isAnyDown && (
        <li>
          <i class="stroke down" /> NIC down
        </li>
      )}
    </ul>
  );
}
