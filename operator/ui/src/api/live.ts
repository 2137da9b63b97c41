import { useEffect, useRef, useState } from "preact/hooks";
import type { components, operations } from "./schema";
import { token } from "./token";
import type { Scope } from "./types";

const POLL_MS = 2500;
const TIMEOUT_MS = 15_000;
/** A large answer is asked for less often, so that it takes a small share of the time. */
const REST_PER_BUSY_MS = 10;

/** `status` is 0 if there was no answer. */
export interface Failure {
  status: number;
  message: string;
  cause?: components["schemas"]["FailureCause"];
}

/** After a failure that may pass, and once the thing has been deleted, the last data stay. */
export interface Live<T> {
  data?: T;
  received?: Date;
  failure?: Failure;
}

/** An address that carries the type of its answer. */
export type Route<T> = string & { answer?: T };
type Answer<Id extends keyof operations> = operations[Id]["responses"][200]["content"]["application/json"];

function route(parts: string[], query: object = {}): string {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return `api/v1/${parts.map(encodeURIComponent).join("/")}?${new URLSearchParams(given)}`;
}

export const routes = {
  overview: (scope: Scope): Route<Answer<"overview">> => route(["overview"], scope),
  node: (name: string, { namespace, job, pod }: Scope): Route<Answer<"node">> =>
    route(["nodes", name], { namespace, job, pod }),
  list: (
    kind: "jobs" | "nodes" | "pods",
    query: operations["jobs"]["parameters"]["query"],
  ): Route<Answer<"jobs">> => route([kind], query),
  capacity: (): Route<Answer<"capacity">> => route(["capacity"]),
  fabric: (group?: string | null): Route<Answer<"fabric">> => route(["fabric"], { group }),
  job: (
    namespace: string,
    name: string,
    page: operations["job"]["parameters"]["query"],
  ): Route<Answer<"job">> => route(["namespaces", namespace, "jobs", name], page),
  collectives: (
    namespace: string,
    name: string,
    selection: operations["collectives"]["parameters"]["query"],
  ): Route<Answer<"collectives">> => route(["namespaces", namespace, "jobs", name, "collectives"], selection),
  search: (q: string): Route<Answer<"search">> => route(["search"], { q }),
};

async function ask<T>(address: Route<T>, signal: AbortSignal): Promise<Live<T>> {
  try {
    const bearer = token();
    const response = await fetch(address, {
      headers: bearer ? { authorization: `Bearer ${bearer}` } : {},
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    if (response.ok) return { data: await response.json(), received: new Date() };
    const { message, cause } = await response.json().catch(() => ({}));
    return {
      failure: { status: response.status, cause, message: message ?? `The answer was ${response.status}.` },
    };
  } catch {
    return { failure: { status: 0, message: "There is no answer." } };
  }
}

export const mayPass = ({ status }: Failure): boolean => status === 0 || status === 429 || status >= 500;

/** Asks again and again while the tab is shown. `delay` spares the server while a user types or points. */
export function useLive<T>(address: Route<T> | undefined, delay = 0): Live<T> {
  const [known, setKnown] = useState<Live<T> & { address?: string }>({});
  useEffect(() => {
    if (!address) return;
    const end = new AbortController();
    const poll = async (isFirst: boolean) => {
      const start = performance.now();
      const answer = isFirst || !document.hidden ? await ask(address, end.signal) : undefined;
      if (end.signal.aborted) return;
      if (answer) {
        const keeps = answer.failure && (mayPass(answer.failure) || answer.failure.status === 404);
        setKnown((last) => ({ ...(keeps && last.address === address && last), ...answer, address }));
      }
      const rest = answer?.data ? REST_PER_BUSY_MS * (performance.now() - start) : 0;
      timer = setTimeout(poll, Math.min(TIMEOUT_MS, Math.max(POLL_MS, rest)), false);
    };
    let timer = setTimeout(poll, delay, true);
    return () => {
      end.abort();
      clearTimeout(timer);
    };
  }, [address, delay]);
  return known.address === address ? known : {};
}

/** The same, but the last answer stays while another address loads, and so do the controls with their focus. */
export function useSteady<T>(address: Route<T>, delay = 0): Live<T> & { isLoading: boolean } {
  const live = useLive(address, delay);
  const last = useRef(live.data);
  last.current = live.failure ? live.data : (live.data ?? last.current);
  return { ...live, data: last.current, isLoading: !live.data };
}
