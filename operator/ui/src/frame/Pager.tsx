import { adjust } from "../address";

interface Props {
  /** What is counted, in the plural. */
  noun: string;
  offset: number;
  size: number;
  total: number;
}

export function Pager({ noun, offset, size, total }: Props) {
  if (total <= size && offset === 0) return null;
  const turn = (step: number) => adjust({ offset: String(Math.max(0, offset + step)) });
  return (
    <span class="buttons">
      <button aria-label={`Previous ${noun}`} disabled={offset === 0} onClick={() => turn(-size)}>
        ‹
      </button>
      <span class="quiet">
        {Math.min(total, offset + 1)}–{Math.min(total, offset + size)} of {total.toLocaleString("en")}
      </span>
      <button aria-label={`Next ${noun}`} disabled={offset + size >= total} onClick={() => turn(size)}>
        ›
      </button>
    </span>
  );
}
