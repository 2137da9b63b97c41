import type { GpuState, GpuStatus, LiveGpu, Traffic } from "./api/types";

export const UNKNOWN = "–";

export const STATES: Record<GpuState, string> = {
  high: "High use",
  low: "Low use",
  free: "Free",
  abnormal: "Abnormal",
  noData: "No data",
  hidden: "Another namespace's",
};

export const NOT_OFFERED = "Not offered";

export const OUT_OF_SERVICE = "Out of service";

/** What `kubectl topo top` says too. A GPU is called free only if a new pod can get it. */
export function stateName({ state, notOffered, outOfService }: GpuStatus): string {
  if (outOfService && (state === "free" || state === "noData")) return OUT_OF_SERVICE;
  return notOffered ? NOT_OFFERED : STATES[state];
}

export const time = (text: string): string => new Date(text).toLocaleString();

/** `0-3,8` for ascending numbers. */
export function ranges(numbers: number[]): string {
  const part = (number: number, at: number) => {
    const [follows, goesOn] = [numbers[at - 1] === number - 1, numbers[at + 1] === number + 1];
    return follows ? (goesOn ? "" : `-${number}`) : `,${number}`;
  };
  return numbers.map(part).join("").slice(1);
}

export const counted = (count: number, noun: string): string =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const withUnit = (value: number | null | undefined, unit = ""): string =>
  value == null ? UNKNOWN : `${value}${unit}`;

export function rate(bytesPerSecond: number | null | undefined): string {
  if (bytesPerSecond == null) return UNKNOWN;
  const rounded = Number(bytesPerSecond.toPrecision(3));
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, rounded)) / 3));
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}B/s`;
}

export const traffic = (both: Traffic | null | undefined): string =>
  both ? `Tx ${rate(both.tx)} · Rx ${rate(both.rx)}` : UNKNOWN;

export function memory({ sample, memoryBytes }: LiveGpu): string {
  const gib = (bytes: number | null | undefined) =>
    withUnit(bytes == null ? null : Math.round(bytes / 2 ** 30));
  return `${gib(sample?.memoryUsedBytes)} of ${gib(memoryBytes)} GiB`;
}

/** The numbers in a list such as `0-3,8`. */
export function cpusIn(list: string | undefined): number[] {
  return (list ? list.split(",") : []).flatMap((range) => {
    const [first = 0, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, step) => first + step);
  });
}
