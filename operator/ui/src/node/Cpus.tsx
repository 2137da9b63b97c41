import type { NodeDetail } from "../api/types";
import { counted, cpusIn } from "../format";
import { Mark, type Share, foremost } from "./shares";

/** With more, as on partitioned GPUs, only those of pods are listed. */
const MOST_SLICES = 8;

/** One NUMA node's CPUs as a strip that shows who is pinned to them, and its pairs with who holds them. */
export function Cpus({ node, cpus, shares }: { node: NodeDetail; cpus: string; shares: Share[] }) {
  const own = new Set(cpusIn(cpus));
  const sets = shares.map((share) => ({ share, cpus: new Set(cpusIn(share.cpus)) }));
  const usersOf = (cpu: number) => sets.filter(({ cpus }) => cpus.has(cpu)).map(({ share }) => share);
  const slices = node.topology.pairs.filter((pair) => cpusIn(pair.cpus).some((cpu) => own.has(cpu)));
  const holdersOf = (id: string) => shares.filter(({ pairs }) => pairs.includes(id));
  const shown = slices.length > MOST_SLICES ? slices.filter(({ id }) => holdersOf(id).length > 0) : slices;
  return (
    <>
      <div class="strip" aria-hidden="true">
        {[...own].map((cpu) => (
          <i key={cpu} class={foremost(usersOf(cpu))?.className} title={`CPU ${cpu}`} />
        ))}
      </div>
      <ul class="slices" aria-label="CPU slices">
        {shown.map((pair) => {
          const users = holdersOf(pair.id);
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
        {shown.length < slices.length && (
          <li class="quiet">{counted(slices.length - shown.length, shown.length ? "more pair" : "pair")}</li>
        )}
      </ul>
    </>
  );
}
