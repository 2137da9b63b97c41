// The page's state, which lives in its address.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import type { Scope } from "./api/types";

const SCOPE = ["namespace", "job", "pod", "node"] as const;
const OPTIONS = [
  "theme",
  "only",
  "order",
  "offset",
  "at",
  "view",
  "communicator",
  "channel",
  "type",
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
const hrefOf = (scope: Address) => href({ ...scope, theme: currentAddress().theme });
const announce = () => dispatchEvent(new PopStateEvent("popstate"));

export function open(scope: Address): void {
  history.pushState(null, "", hrefOf(scope));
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

export function Link({ to, children }: { to: Address; children: ComponentChildren }) {
  const follow = (event: MouseEvent) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(to);
  };
  return (
    <a href={hrefOf(to)} onClick={follow}>
      {children}
    </a>
  );
}
