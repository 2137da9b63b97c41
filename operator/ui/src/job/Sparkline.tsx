interface Props {
  name: string;
  /** In seconds, as `span` is. */
  ages: number[];
  values: (number | null)[];
  peak: number;
  span: number;
}

/** A line in a box of 100 by 100, with now on the right and a gap for what is unknown. */
export function Sparkline({ name, ages, values, peak, span }: Props) {
  const step = Math.min(...ages.slice(1).map((age, before) => (ages[before] ?? 0) - age));
  const points = ages.map((age, position) => {
    const value = values[position];
    if (value == null) return "";
    const follows = values[position - 1] != null && (ages[position - 1] ?? 0) - age <= 3 * step;
    return `${follows ? "L" : "M"}${(100 - (100 * age) / span).toFixed(1)} ${(96 - (92 * value) / peak).toFixed(1)}h0`;
  });
  return <path class={name} d={points.join("")} />;
}
