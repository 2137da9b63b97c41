// Ranks as boxes, joined by arrows.
import { adjust, open } from "../address";
import type { Communicator, Rank, Verdict } from "../api/types";
import { counted, ranges } from "../format";
import { hinted } from "../hint/HintLayer";
import type { Content, Rows } from "../hint/cards";
import type { Point } from "../map/geometry";
import { arrowFacts, rankFacts, rankState } from "./facts";
import { type Box, fold } from "./fold";
import { BOX, layOut } from "./layout";
import type { Arrow, Shape } from "./shapes";

const LONGEST_LINE = 20;

interface Props {
  namespace: string;
  communicator: Communicator;
  channel: number;
  shape: Shape;
  arrows: Arrow[];
  /** Those that hold. */
  verdicts: Verdict[];
  /** The user has unfolded its node. */
  chosenRank: number | undefined;
}

const names = (culprit: Verdict["culprits"][number] | undefined, member: Rank | undefined) =>
  member !== undefined &&
  culprit?.pod === member.host &&
  (culprit.gpu && member.gpu ? culprit.gpu === member.gpu : culprit.pid === member.pid);

export function Drawing({ namespace, communicator, channel, shape, arrows, verdicts, chosenRank }: Props) {
  const members = new Map(communicator.members.map((member) => [member.rank, member]));
  const ranks = [
    ...new Set([...arrows.flatMap(({ from, to }) => [from, to]), ...Array(communicator.ranks).keys()]),
  ];
  if (shape === "mesh") ranks.sort((a, b) => a - b);
  const onRanks = (own: number[]) =>
    verdicts.find(
      ({ channel, culprits }) =>
        channel == null && culprits.some((one) => own.some((rank) => names(one, members.get(rank)))),
    );
  const onArrow = ({ from, to }: Arrow) =>
    verdicts.find(
      ({ channel, culprits }) =>
        channel != null && names(culprits[0], members.get(from)) && names(culprits[1], members.get(to)),
    );

  const [worst] = verdicts;
  const culprits = worst?.culprits.slice(0, worst.channel == null ? 1 : 2) ?? [];
  const named = ranks.filter((rank) => culprits.some((one) => names(one, members.get(rank))));
  const odd = ranks.filter((rank) => rankState(members.get(rank)) !== "joined").slice(0, 1);
  const boxes = fold(
    ranks,
    members,
    arrows,
    chosenRank === undefined ? (named.length ? named : odd) : [chosenRank],
  );
  const boxOf = new Map(boxes.flatMap(({ ranks }, position) => ranks.map((rank) => [rank, position])));
  const ends = ({ from, to }: Arrow): [number, number] => [boxOf.get(from) ?? 0, boxOf.get(to) ?? 0];
  // Of the arrows from one box to another, one that a verdict names stands for all.
  const between = Map.groupBy(
    arrows.filter((arrow) => new Set(ends(arrow)).size > 1),
    (arrow) => ends(arrow).join(),
  );
  const shown = [...between.values()].flatMap((all) => all.find(onArrow) ?? all.slice(0, 1));
  const { places, width, height } = layOut(shape, boxes.length, shown.map(ends));
  const pods = [...new Set(boxes.map(({ ranks: [first = 0] }) => members.get(first)?.host))];
  return (
    <svg
      class="drawing"
      viewBox={`0 0 ${width} ${height}`}
      style={{ width: `${1.2 * width}px`, minWidth: `${0.6 * width}px` }}
    >
      {shown.map((arrow) => {
        const [{ from, to, link }, verdict] = [arrow, onArrow(arrow)];
        const [start, end] = ends(arrow).map((box) => places[box]);
        if (!start || !end) return null;
        const [shaft, head] = outline(start, end);
        return (
          <g
            key={[from, to].join()}
            class={`arrow ${link?.transport ?? "unknown"} ${verdict?.kind ?? ""}`}
            role="img"
            aria-label={`Link from rank ${from} to rank ${to}${verdict ? `: ${verdict.kind}` : ""}`}
            tabindex={0}
            {...hinted({ kind: "facts", ...arrowFacts(arrow, communicator, channel) })}
          >
            <path class="shaft" d={shaft} />
            <path class="head" d={head} />
            <path class="reach" d={shaft} />
          </g>
        );
      })}
      {boxes.map((box, position) => {
        const [first = 0] = box.ranks;
        const [member, verdict] = [members.get(first), onRanks(box.ranks)];
        const { title, place, state } = describe(box, members);
        const visit = () =>
          box.isFolded ? adjust({ rank: String(first) }) : member && open({ namespace, pod: member.host });
        const facts = box.isFolded ? foldFacts(box, title, state) : rankFacts(first, member, verdict);
        return (
          <g
            key={first}
            class={`rank pod-${pods.indexOf(member?.host) % 2} ${box.isFolded ? "folded" : ""} ${state ? "absent" : ""} ${verdict?.kind ?? ""}`}
            transform={`translate(${places[position]?.x} ${places[position]?.y})`}
            role="link"
            aria-label={[title, verdict?.kind ?? state].filter(Boolean).join(": ")}
            tabindex={0}
            onClick={visit}
            onKeyDown={(event) => event.key === "Enter" && visit()}
            {...hinted({ kind: "facts", ...facts })}
          >
            <rect x={-BOX.width / 2} y={-BOX.height / 2} {...BOX} rx={5} />
            <text y={-7}>{[title, !box.isFolded && state].filter(Boolean).join(" · ")}</text>
            <text class="pod" y={9}>
              {shorten(place)}
            </text>
            {verdict && <path class="flag" d="M64-29 72-15H56z" />}
          </g>
        );
      })}
    </svg>
  );
}

/** `state` is that of any rank that does not take part. */
function describe({ ranks, nodes, isFolded }: Box, members: Map<number, Rank>) {
  const pods = new Set(ranks.flatMap((rank) => members.get(rank)?.host ?? []));
  const list = ranges(ranks.toSorted((a, b) => a - b));
  return {
    title: !isFolded
      ? `Rank ${list}`
      : list.length < LONGEST_LINE / 2
        ? `Ranks ${list}`
        : counted(ranks.length, "rank"),
    place: nodes.size > 1 ? counted(nodes.size, "node") : [...(pods.size > 1 ? nodes : pods)].join(),
    state: ranks.map((rank) => rankState(members.get(rank))).find((state) => state !== "joined"),
  };
}

function foldFacts({ nodes }: Box, title: string, state: string | undefined): Content {
  const rows: Rows = [
    ["Nodes", [...nodes].slice(0, 4).join(", ") + (nodes.size > 4 ? ` and ${nodes.size - 4} more` : "")],
  ];
  if (state) rows.push(["Some ranks", state]);
  return { title, rows: [...rows, ["A click", "unfolds the first of these nodes"]] };
}

/** Pods of one job differ at the end. */
const shorten = (name: string) => (name.length > LONGEST_LINE ? `…${name.slice(1 - LONGEST_LINE)}` : name);

/** A little to one side, so that the way back has room. */
function outline(from: Point, to: Point): [string, string] {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const [dx, dy] = [(to.x - from.x) / length, (to.y - from.y) / length];
  const at = (along: number, aside = 0) =>
    `${from.x + dx * along + dy * (aside + 3)} ${from.y + dy * along - dx * (aside + 3)}`;
  const edge = Math.min(BOX.width / Math.abs(dx), BOX.height / Math.abs(dy)) / 2 + 2;
  const [tip, base] = [length - edge, length - edge - 9];
  return [`M${at(edge)}L${at(base)}`, `M${at(tip)}L${at(base, 5)}L${at(base, -5)}z`];
}
