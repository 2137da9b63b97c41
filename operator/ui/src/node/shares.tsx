// Each pod of a node gets a colour and a letter, which mark what it holds.
import type { NodeDetail, PodShare } from "../api/types";

const COLOURS = 6;

export interface Share extends PodShare {
  id: string;
  letter: string;
  className: string;
}

/** `chosen` is the `NAMESPACE/NAME` of a pod that stands out. */
export function sharesOf({ pods }: NodeDetail, chosen: string | undefined): Share[] {
  return pods.map((share, position) => {
    const id = `${share.pod.namespace}/${share.pod.name}`;
    const letter = position < 26 ? String.fromCharCode(65 + position) : String(position + 1);
    return {
      ...share,
      id,
      letter,
      className: `held pod-${position % COLOURS}${id === chosen ? " chosen" : ""}`,
    };
  });
}

/** The one whose colour a thing takes that several pods share. */
export const foremost = (shares: Share[]): Share | undefined =>
  shares.find(({ className }) => className.endsWith("chosen")) ?? shares[0];

export function Mark({ share }: { share: Share }) {
  return (
    <b class={`mark ${share.className}`} title={share.id}>
      {share.letter}
    </b>
  );
}
