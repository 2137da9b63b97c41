// What the page says when it has nothing to show, or nothing that is current.
import type { ComponentChildren } from "preact";
import { type Address, Link } from "../address";
import type { Failure, Live } from "../api/live";
import { signIn, token } from "../api/token";
import type { Overview } from "../api/types";
import { counted } from "../format";

function Notice({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <section class="notice" role="status">
      <h2>{title}</h2>
      {children}
    </section>
  );
}

export function Unavailable({ failure }: { failure?: Failure }) {
  const home = (
    <p>
      <Link to={{}}>Show the cluster</Link>
    </p>
  );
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
        <Notice title="Not found">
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

export function Empty({ address: { namespace, job, pod, node } }: { address: Address }) {
  const reason = pod
    ? "This pod holds none now. It may be pending, or have ended."
    : job
      ? "No pod of this job holds one now."
      : namespace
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

export function NoCommunicators() {
  return (
    <Notice title="No communicators">
      <p>
        Topo learns of them from running pods that set <code>NCCL_DEBUG=INFO</code>, or have the annotation{" "}
        <code>topo.io/collectives: "true"</code>.
      </p>
    </Notice>
  );
}

export function Banners({ live, overview }: { live: Live<unknown>; overview: Overview }) {
  const { nodes, sampleSeconds, restricted } = overview;
  const stale = nodes.filter((node) => node.stale).length;
  const silent = nodes.filter((node) => node.silent && !node.stale).length;
  return (
    <div class="banners" role="status">
      {live.failure && (
        <p class="lost">
          Disconnected. This is how things stood at {live.received?.toLocaleTimeString()}, and the page keeps
          trying. {live.failure.message}
        </p>
      )}
      {stale > 0 && (
        <p class="warn">Stale: Topo's pod is not ready on {counted(stale, "node")}, drawn dashed.</p>
      )}
      {silent > 0 && (
        <p>
          No samples come from {counted(silent, "node")}. After the operator restarts, that lasts for up to a
          minute.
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
    </div>
  );
}
