// A job's verdicts, and one channel of one of its communicators.
import { type Address, Link, adjust, whole } from "../address";
import { routes, useSteady } from "../api/live";
import type { Collectives as Answer, Communicator, Verdict } from "../api/types";
import { counted, time } from "../format";
import { Badge, Fix } from "../frame/Problems";
import { Notice, Screen } from "../frame/states";
import { Drawing } from "./Drawing";
import { SHAPES, arrowsOf } from "./shapes";

interface Props {
  namespace: string;
  job: string;
  address: Address;
}

export function Collectives(props: Props) {
  const { namespace, job, address } = props;
  const live = useSteady(
    routes.collectives(namespace, job, {
      communicator: whole(address.communicator),
      channel: whole(address.channel),
    }),
  );
  return (
    <Screen live={live}>
      {(answer) => <Channel {...props} answer={answer} isLoading={live.isLoading} />}
    </Screen>
  );
}

function Channel({
  namespace,
  job,
  address,
  answer,
  isLoading,
}: Props & { answer: Answer; isLoading: boolean }) {
  const [chosen, channel] = [whole(address.communicator), whole(address.channel)];
  const { communicators, verdicts, notes = [] } = answer;
  const communicator = communicators[chosen];
  const arrows = communicator && arrowsOf(communicator, channel);
  const shape =
    SHAPES.find((own) => own === address.type) ?? SHAPES.find((own) => arrows?.[own].length) ?? "ring";
  const channels = Array.from({ length: communicator?.channels ?? 1 }, (_, own) => String(own));
  return (
    <section class="collectives" aria-label="Collectives">
      <div class="tools">
        <h2>Collectives</h2>
        <Link to={{ namespace, job }}>Pods by rails</Link>
        {communicators.length > 0 && (
          <>
            <Choice
              name="Communicator"
              options={communicators.map(title)}
              chosen={chosen}
              choose={(own) => ({ communicator: String(own), channel: null, rank: null })}
            />
            <Choice
              name="Channel"
              options={channels}
              chosen={channel}
              choose={(own) => ({ channel: String(own) })}
            />
            <Choice
              name="Type"
              options={SHAPES}
              chosen={SHAPES.indexOf(shape)}
              choose={(own) => ({ type: SHAPES[own] })}
            />
          </>
        )}
      </div>
      <ul class="verdicts" aria-label="Verdicts">
        {verdicts.map((verdict) => (
          <Entry
            key={verdict.since + verdict.cause}
            verdict={verdict}
            communicators={communicators}
            chosen={chosen}
          />
        ))}
        {communicator?.findings.map((finding) => (
          <li key={finding.code} class="WrongPath">
            <Badge problem={finding} /> {finding.message}
            <Fix text={finding.fix} />
          </li>
        ))}
        {communicator &&
          notes.map((note) => (
            <li key={note} class="Waiting">
              {note}
            </li>
          ))}
      </ul>
      {communicator && arrows ? (
        <>
          <p class="ways quiet">
            <span>
              <i class="NET" /> Network
            </span>
            <span>
              <i class="P2P" /> GPU to GPU
            </span>
            <span>
              <i class="SHM" /> Host memory
            </span>
            <span>
              <i class="unknown" /> Unknown
            </span>
            {!isLoading && <span role="status">{gaps(communicator, shape, arrows[shape].length)}</span>}
          </p>
          <div class="scroll">
            <Drawing
              {...{ namespace, communicator, channel, shape }}
              arrows={arrows[shape]}
              chosenRank={address.rank ? whole(address.rank) : undefined}
              verdicts={verdicts.filter(({ until }) => !until)}
            />
          </div>
        </>
      ) : (
        <Notice title={communicators.length ? "There is no such communicator" : "No communicators"}>
          <p>{notes.join(" ")}</p>
        </Notice>
      )}
    </section>
  );
}

const title = ({ id, ranks }: Communicator, position: number) =>
  `${position}: ${counted(ranks, "rank")}${id ? `, ${id}` : ""}`;

function gaps({ ranks, members }: Communicator, shape: string, arrows: number): string {
  if (shape !== "ring" || ranks < 2 || arrows >= ranks)
    return arrows ? "" : `Nothing is known of this ${shape}.`;
  const hasAll = members.filter(({ phase }) => phase !== "Starting").length === ranks;
  return hasAll
    ? "A whole ring needs NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,ENV,GRAPH,DESTROY."
    : "The ring has gaps, since not every rank is seen to have joined.";
}

function Choice(props: {
  name: string;
  options: readonly string[];
  chosen: number;
  choose: (position: number) => Address;
}) {
  return (
    <label>
      {props.name}
      <select
        aria-label={props.name}
        value={props.chosen}
        onChange={(event) => adjust(props.choose(event.currentTarget.selectedIndex))}
      >
        {props.options.map((option, position) => (
          <option key={position} value={position}>
            {option}
          </option>
        ))}
      </select>
    </label>
  );
}

function Entry({
  verdict,
  communicators,
  chosen,
}: {
  verdict: Verdict;
  communicators: Communicator[];
  chosen: number;
}) {
  const { kind, suspected, since, until, ended, message, quotes, fix, communicator, channel } = verdict;
  const position = communicators.findIndex(({ id }) => id && id === communicator);
  return (
    <li class={until ? "over" : kind}>
      <b>
        {kind}
        {suspected && " (suspected)"}
      </b>{" "}
      <small>
        {until ? `${time(since)} to ${time(until)}` : `since ${time(since)}`}
        {ended && ", when its pods ended"}
      </small>
      <p>
        {message}{" "}
        {position >= 0 && (position !== chosen || Boolean(channel)) && (
          <button onClick={() => adjust({ communicator: String(position), channel: String(channel ?? 0) })}>
            Show
          </button>
        )}
      </p>
      {quotes?.map((line) => (
        <blockquote key={line}>{line}</blockquote>
      ))}
      {(!until || ended) && <Fix text={fix} />}
    </li>
  );
}
