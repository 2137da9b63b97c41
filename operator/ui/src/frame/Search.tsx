import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { open } from "../address";
import { routes, useLive } from "../api/live";
import type { Matches, Scope } from "../api/types";

const TYPING_MS = 100;

interface Choice {
  kind: string;
  label: string;
  scope: Scope;
}

function choices({ jobs, nodes, pods }: Matches): Choice[] {
  const named =
    (kind: "job" | "pod") =>
    ({ namespace, name }: Matches["jobs"][number]) => ({
      kind,
      label: `${namespace}/${name}`,
      scope: { namespace, [kind]: name },
    });
  return [
    ...jobs.map(named("job")),
    ...nodes.map((node) => ({ kind: "node", label: node, scope: { node } })),
    ...pods.map(named("pod")),
  ];
}

export function Search() {
  const input = useRef<HTMLInputElement>(null);
  // None while the list is closed.
  const [query, setQuery] = useState<string>();
  const [position, setPosition] = useState(0);
  // Enter may come before the matches do.
  const [isEntered, setEntered] = useState(false);
  const { data, failure } = useLive(query === undefined ? undefined : routes.search(query), TYPING_MS);
  const found = data ? choices(data) : [];

  useLayoutEffect(() => {
    const focus = (event: KeyboardEvent) => {
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  useEffect(() => {
    document.getElementById(`choice-${position}`)?.scrollIntoView({ block: "nearest" });
  }, [position]);

  const ask = (text: string) => {
    setQuery(text);
    setPosition(0);
    setEntered(false);
  };
  const choose = (choice: Choice | undefined) => {
    if (!choice) return;
    input.current?.blur();
    open(choice.scope);
  };
  useEffect(() => {
    if (!isEntered || !data) return;
    setEntered(false);
    choose(found[position]);
  }, [isEntered, data]);
  const press = (event: KeyboardEvent) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      setPosition(Math.max(0, Math.min(found.length - 1, position + step)));
    }
    if (event.key === "Enter") setEntered(true);
    if (event.key === "Escape") input.current?.blur();
  };
  return (
    <div class="search">
      <input
        ref={input}
        role="combobox"
        aria-label="Find a job, node or pod"
        aria-expanded={query !== undefined}
        aria-controls="choices"
        aria-activedescendant={found[position] && `choice-${position}`}
        placeholder="Find a job, node or pod  ( / )"
        autocomplete="off"
        value={query ?? ""}
        onFocus={() => ask("")}
        onInput={(event) => ask(event.currentTarget.value)}
        onBlur={() => setQuery(undefined)}
        onKeyDown={press}
      />
      {query !== undefined && (
        <ul id="choices" role="listbox" tabIndex={-1} onMouseDown={(event) => event.preventDefault()}>
          {found.map((choice, own) => (
            <li
              key={choice.kind + choice.label}
              id={`choice-${own}`}
              role="option"
              aria-selected={own === position}
              onClick={() => choose(choice)}
            >
              <small>{choice.kind}</small> {choice.label}
            </li>
          ))}
          {data && data.more > 0 && (
            <li class="quiet">{data.more.toLocaleString("en")} more match. Type more, or open a list.</li>
          )}
          {found.length === 0 && (
            <li class="quiet">{failure?.message ?? (data ? "Nothing has such a name." : "Looking…")}</li>
          )}
        </ul>
      )}
    </div>
  );
}
