// The theme belongs to the browser, and not to a step in its history.
import { useLayoutEffect, useState } from "preact/hooks";

const KEY = "topo.theme";
const CHANGE = "themechange";
const SYSTEM = matchMedia("(prefers-color-scheme: dark)");

const chosen = () => document.documentElement.dataset.theme ?? "";

/** The empty name follows the system. */
export function setTheme(name: string): void {
  document.documentElement.dataset.theme = name;
  localStorage.setItem(KEY, name);
  dispatchEvent(new Event(CHANGE));
}

/** Takes the theme that the address names, or else the last one. */
export function adoptTheme(): void {
  const address = new URL(location.href);
  setTheme(address.searchParams.get("theme") ?? localStorage.getItem(KEY) ?? "");
  address.searchParams.delete("theme");
  history.replaceState(null, "", address);
  SYSTEM.addEventListener("change", () => dispatchEvent(new Event(CHANGE)));
}

/** A new object whenever the colours change. */
export function useTheme(): { name: string } {
  const [theme, setCurrent] = useState({ name: chosen() });
  useLayoutEffect(() => {
    const update = () => setCurrent({ name: chosen() });
    addEventListener(CHANGE, update);
    return () => removeEventListener(CHANGE, update);
  }, []);
  return theme;
}
