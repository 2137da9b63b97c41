import type { NodeDetail } from "../api/types";
import { cpusIn } from "../format";
import { Mark, type Share, foremost } from "./shares";

/** One NUMA node's CPUs as a strip, and the pairs' slices of them. */
export function Cpus({ node, cpus, shares }: { node: NodeDetail; cpus: string; shares: Share[] }) {
  const own = new Set(cpusIn(cpus));
  const sets = shares.map((share) => ({ share, cpus: new Set(cpusIn(share.cpus)) }));
  const usersOf = (some: number[]) =>
    sets.filter(({ cpus }) => some.some((cpu) => cpus.has(cpu))).map(({ share }) => share);
  const slices = node.topology.pairs.filter((pair) => cpusIn(pair.cpus).some((cpu) => own.has(cpu)));
  return (
    <>
      <div class="strip" aria-hidden="true">
        {[...own].map((cpu) => (
          <i key={cpu} class={foremost(usersOf([cpu]))?.className} title={`CPU ${cpu}`} />
        ))}
      </div>
      <ul class="slices" aria-label="CPU slices">
        {slices.map((pair) => {
          const users = usersOf(cpusIn(pair.cpus));
          const gpu = node.gpus.find(({ address }) => address === pair.gpu);
          return (
            <li key={pair.id} class={foremost(users)?.className}>
              {users.map((share) => (
                <Mark key={share.id} share={share} />
              ))}
              GPU {gpu?.index}
              {pair.partition != null && `.${pair.partition}`} <span class="quiet">{pair.cpus}</span>
            </li>
          );
        })}
      </ul>
    </>
  );
}
