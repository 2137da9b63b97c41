// What the page says when it has nothing to show, or nothing that is current.
import type { ComponentChildren } from "preact";
import { type Address, Link } from "../address";
import { type Failure, type Live, mayPass } from "../api/live";
import { signIn, token } from "../api/token";
import type { Overview, Row } from "../api/types";
import { counted } from "../format";

export function Notice({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <section class="notice" role="status">
      <h2>{title}</h2>
      {children}
    </section>
  );
}

interface ScreenProps<T> {
  live: Live<T>;
  class?: string;
  banners?: ComponentChildren;
  children: (data: T) => ComponentChildren;
}

/** All below the header. It shows old data only under a banner that says so. */
export function Screen<T>({ live: { data, failure, received }, banners, children, ...rest }: ScreenProps<T>) {
  if (!data) return <Unavailable failure={failure} />;
  const then = `This is how things stood at ${received?.toLocaleTimeString()}`;
  return (
    <>
      {!failure && <span class="pulse">Live</span>}
      <div class="banners" role="status">
        {failure && (
          <p class="lost">
            {mayPass(failure)
              ? `Disconnected. ${then}, and the page keeps trying. ${failure.message}`
              : `This is gone. ${then}. ${failure.message}`}
          </p>
        )}
        {banners}
      </div>
      <main class={[rest.class, failure && "outdated"].filter(Boolean).join(" ")}>{children(data)}</main>
    </>
  );
}

export function Unavailable({ failure }: { failure?: Failure }) {
  const home = (
    <p>
      <Link to={{}}>Show the cluster</Link>
    </p>
  );
  if (failure?.cause === "KubeconfigRefused") {
    return (
      <Notice title="The cluster no longer accepts your credentials">
        <p>{failure.message}</p>
        <p>
          Log in to the cluster again, and run <code>kubectl topo ui</code> once more.
        </p>
      </Notice>
    );
  }
  if (failure?.cause === "NoGpuPods") {
    return (
      <Notice title="No GPU pods yet">
        <p>{failure.message} The page shows the first one when it comes.</p>
        <p class="quiet">To see other namespaces, sign in with another token.</p>
        <SignIn />
      </Notice>
    );
  }
  switch (failure?.status) {
    case undefined:
      return <Notice title="Loading…" />;
    case 401:
      return (
        <Notice title={token() ? "The token has expired, or is not valid" : "Sign in"}>
          <p>{failure?.message}</p>
          <SignIn />
        </Notice>
      );
    case 403:
      return (
        <Notice title="Forbidden">
          <p>{failure?.message}</p>
          {home}
          <SignIn />
        </Notice>
      );
    case 400:
    case 404:
      return (
        <Notice
          title={
            failure?.status === 404
              ? "Topo does not know this, or no longer does"
              : "This address cannot be used"
          }
        >
          <p>{failure?.message}</p>
          {home}
        </Notice>
      );
    default:
      return (
        <Notice title="Cannot reach the operator">
          <p>{failure?.message} The page keeps trying.</p>
        </Notice>
      );
  }
}

function SignIn() {
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    signIn(String(new FormData(event.target as HTMLFormElement).get("token")));
  };
  return (
    <form onSubmit={submit}>
      <input
        name="token"
        type="password"
        aria-label="Token"
        placeholder="Token"
        autocomplete="off"
        required
      />
      <button>Sign in</button>
    </form>
  );
}

export function Empty({ address: { namespace, node }, pod }: { address: Address; pod?: Row | null }) {
  if (pod) return <PodWithoutGpus pod={pod} />;
  const reason = namespace
    ? "No pod of this namespace holds one."
    : node
      ? "This node has no AMD or NVIDIA GPU."
      : "No node that you may see has reported one. Topo's pods may still be starting.";
  return (
    <Notice title="No GPUs">
      <p>{reason}</p>
    </Notice>
  );
}

function PodWithoutGpus({ pod: { namespace, name, phase, job } }: { pod: Row }) {
  const [title, text] =
    phase === "Pending"
      ? [
          "This pod is Pending",
          <>
            <code>
              kubectl topo pod {name} -n {namespace}
            </code>{" "}
            says what it waits for.
          </>,
        ]
      : phase === "Running"
        ? ["This pod's GPUs are not known", "Its node has not reported them, or cannot tell which they are."]
        : [`This pod has ended (${phase})`, "It has given its GPUs back."];
  return (
    <Notice title={title}>
      <p>{text}</p>
      {job && (
        <p>
          <Link to={{ namespace, job }}>Show its job</Link>
        </p>
      )}
    </Notice>
  );
}

export function NodeBanners({ overview: { nodes, sampleSeconds, restricted } }: { overview: Overview }) {
  const stale = nodes.filter((node) => node.stale).length;
  const silent = nodes.filter((node) => node.silent && !node.stale).length;
  return (
    <>
      {stale > 0 && (
        <p class="warn">Stale: Topo's pod is not ready on {counted(stale, "node")}, drawn dashed.</p>
      )}
      {silent > 0 && (
        <p>
          No samples come from {counted(silent, "node")}. That is usual for a minute after the operator or
          Topo's pod on a node has restarted, and during an upgrade of Topo.
        </p>
      )}
      {sampleSeconds == null && (
        <p>
          Telemetry is off, so use and traffic are unknown. The Helm value <code>telemetry.enabled</code>{" "}
          turns it on.
        </p>
      )}
      {restricted && (
        <p>You see only the namespaces that you may read, and the nodes that their pods are on.</p>
      )}
    </>
  );
}
