// The page's state, which lives in its address.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import type { Scope } from "./api/types";

const SCOPE = ["namespace", "job", "pod", "node"] as const;
const OPTIONS = [
  "only",
  "order",
  "offset",
  "at",
  "view",
  "communicator",
  "channel",
  "type",
  "rank",
  "q",
  "sort",
  "descending",
  "group",
] as const;

export type Address = Partial<Record<(typeof SCOPE)[number] | (typeof OPTIONS)[number], string | null>>;

function pick(keys: readonly (keyof Address)[], value: (key: keyof Address) => string | null | undefined) {
  return Object.fromEntries(keys.map((key) => [key, value(key) ?? ""] as const).filter(([, text]) => text));
}

export function currentAddress(): Address {
  const query = new URLSearchParams(location.search);
  return pick([...SCOPE, ...OPTIONS], (key) => query.get(key));
}

export const scopeOf = (address: Address): Scope => pick(SCOPE, (key) => address[key]);

const href = (address: Address) =>
  `?${new URLSearchParams(pick([...SCOPE, ...OPTIONS], (key) => address[key]))}`;
const announce = () => dispatchEvent(new PopStateEvent("popstate"));

export function open(scope: Address): void {
  history.pushState(null, "", href(scope));
  announce();
}

/** Changes how the scope is shown, which is no step in the browser's history. */
export function adjust(options: Address, { quietly = false } = {}): void {
  history.replaceState(null, "", href({ ...currentAddress(), ...options }));
  if (!quietly) announce();
}

export function useAddress(): Address {
  const [address, setAddress] = useState(currentAddress);
  useLayoutEffect(() => {
    const update = () => setAddress(currentAddress());
    addEventListener("popstate", update);
    return () => removeEventListener("popstate", update);
  }, []);
  return address;
}

/** A number from the address, which anybody may have typed. */
export const whole = (text: string | null | undefined): number => Math.max(0, Math.floor(Number(text)) || 0);

interface LinkProps {
  to: Address;
  isCurrent?: boolean;
  children: ComponentChildren;
}

export function Link({ to, isCurrent, children }: LinkProps) {
  const follow = (event: MouseEvent) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(to);
  };
  return (
    <a href={href(to)} onClick={follow} aria-current={isCurrent && "page"}>
      {children}
    </a>
  );
}
