// The token lasts as long as a tab has it, and is never in an address that could be passed on.
const KEY = "topo.token";

export const token = (): string | null => sessionStorage.getItem(KEY);

export function signIn(given: string): void {
  sessionStorage.setItem(KEY, given.replace(/^\s*bearer\s/i, "").replace(/[^!-~]/g, ""));
  location.reload();
}

/** Takes the token that `kubectl topo ui` puts after the `#`. */
export function adoptToken(): void {
  const given = () => new URLSearchParams(location.hash.slice(1)).get("token");
  const first = given();
  if (first) {
    sessionStorage.setItem(KEY, first);
    history.replaceState(null, "", location.pathname + location.search);
  }
  addEventListener("hashchange", () => given() && location.reload());
  shareWithOtherTabs();
}

/** A new tab asks the open ones, so that the token need not be kept on disk. */
function shareWithOtherTabs() {
  const tabs = new BroadcastChannel(KEY);
  tabs.onmessage = ({ data }: MessageEvent<string | null>) => {
    if (data === null && token()) tabs.postMessage(token());
    if (data && !token()) signIn(data);
  };
  if (!token()) tabs.postMessage(null);
}
