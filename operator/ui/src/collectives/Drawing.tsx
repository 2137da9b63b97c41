// Ranks as squares, joined by arrows.
import { open } from "../address";
import type { Communicator, Rank, Verdict } from "../api/types";
import { hinted } from "../hint/HintLayer";
import { arrowFacts, rankFacts } from "./facts";
import { type Arrow, type Point, type Shape, layOut } from "./shapes";

const HALF = 17;
const MOST_ARROWS = 4096;
/** With more, Tab stops only at those that a verdict names. */
const MOST_STOPS = 64;

interface Props {
  namespace: string;
  communicator: Communicator;
  channel: number;
  shape: Shape;
  arrows: Arrow[];
  /** Those that hold. */
  verdicts: Verdict[];
}

const names = (culprit: Verdict["culprits"][number] | undefined, member: Rank | undefined) =>
  member !== undefined &&
  culprit?.pod === member.host &&
  (culprit.gpu && member.gpu ? culprit.gpu === member.gpu : culprit.pid === member.pid);

export function Drawing({ namespace, communicator, channel, shape, arrows, verdicts }: Props) {
  const members = new Map(communicator.members.map((member) => [member.rank, member]));
  const { places, width, height, centre } = layOut(shape, arrows, [...members.keys()]);
  const pods = new Map(
    [...new Set(communicator.members.map(({ host }) => host))].map((pod, position) => [pod, position]),
  );
  const stop = (verdict?: Verdict) => (verdict || places.size <= MOST_STOPS ? 0 : -1);
  return (
    <svg
      class="drawing"
      viewBox={`0 0 ${width} ${height}`}
      style={{ width: centre ? "100%" : width }}
      data-fits={Boolean(centre)}
    >
      {arrows.slice(0, MOST_ARROWS).map((arrow) => {
        const { from, to, link } = arrow;
        const [start, end] = [places.get(from), places.get(to)];
        if (!start || !end || from === to) return null;
        const verdict = verdicts.find(
          ({ channel, culprits }) =>
            channel != null && names(culprits[0], members.get(from)) && names(culprits[1], members.get(to)),
        );
        const [shaft, head] = outline(start, end);
        return (
          <g
            key={[from, to, link?.pointToPoint].join()}
            class={`arrow ${link?.transport ?? "unknown"} ${verdict?.kind ?? ""}`}
            role="img"
            aria-label={`Link from rank ${from} to rank ${to}${verdict ? `: ${verdict.kind}` : ""}`}
            tabindex={stop(verdict)}
            {...hinted({ kind: "facts", ...arrowFacts(arrow, communicator, channel) })}
          >
            <path class="shaft" d={shaft} />
            <path class="head" d={head} />
            <path class="reach" d={shaft} />
          </g>
        );
      })}
      {[...places].map(([rank, { x, y }]) => {
        const member = members.get(rank);
        const verdict = verdicts.find(
          ({ channel, culprits }) => channel == null && culprits.some((one) => names(one, member)),
        );
        const shade = member ? `pod-${(pods.get(member.host) ?? 0) % 2}` : "absent";
        const side = centre && Math.sign(x - centre.x);
        const visit = () => member && open({ namespace, pod: member.host });
        return (
          <g
            key={rank}
            class={`rank ${shade} ${verdict?.kind ?? ""}`}
            transform={`translate(${x} ${y})`}
            role="link"
            aria-label={`Rank ${rank}${verdict ? `: ${verdict.kind}` : ""}`}
            tabindex={stop(verdict)}
            onClick={visit}
            onKeyDown={(event) => event.key === "Enter" && visit()}
            {...hinted({ kind: "facts", ...rankFacts(rank, member, verdict) })}
          >
            <rect x={-HALF} y={-HALF} width={2 * HALF} height={2 * HALF} rx={5} />
            <text>{rank}</text>
            {verdict && <path class="flag" d="M17-27 25-13H9z" />}
            {side !== undefined && places.size <= 16 && (
              <text class="pod" x={(side || 1) * (HALF + 10)} text-anchor={side < 0 ? "end" : "start"}>
                {shorten(member?.host ?? "")}
              </text>
            )}
          </g>
        );
      })}
    </svg>
  );
}

/** Pods of one job differ at the end. */
const shorten = (name: string) => (name.length > 20 ? `…${name.slice(-19)}` : name);

/** A little to one side, so that the way back has room. */
function outline(from: Point, to: Point): [string, string] {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const [dx, dy] = [(to.x - from.x) / length, (to.y - from.y) / length];
  const at = (along: number, aside = 0) =>
    `${from.x + dx * along + dy * (aside + 3)} ${from.y + dy * along - dx * (aside + 3)}`;
  const edge = HALF / Math.max(Math.abs(dx), Math.abs(dy)) + 2;
  const [tip, base] = [length - edge, length - edge - 9];
  return [`M${at(edge)}L${at(base)}`, `M${at(tip)}L${at(base, 5)}L${at(base, -5)}z`];
}
