// Short names for nodes, of which no two are the same.

export const LONGEST_LABEL = 24;

/** Without its domain. What is left differs from others at its start or its end. */
function shortened(name: string): string {
  const [host = name] = name.length > LONGEST_LABEL ? name.split(".") : [name];
  return host.length > LONGEST_LABEL ? `${host.slice(0, 8)}…${host.slice(-15)}` : host;
}

/** Names that would be the same when shortened stay whole. */
export function labels(names: string[]): Map<string, string> {
  const alike = [...Map.groupBy(names, shortened)];
  return new Map(alike.flatMap(([short, all]) => all.map((name) => [name, all.length > 1 ? name : short])));
}
