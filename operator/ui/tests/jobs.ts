// Workloads for the tests that start their own.
import { execFileSync } from "node:child_process";
import { kubectl } from "./page";

interface Options {
  /** One pod runs on each of these. */
  nodes: string[];
  script?: string;
  env?: Record<string, string>;
  annotations?: Record<string, string>;
}

export function startJob(name: string, { nodes, script = "", env = {}, annotations = {} }: Options) {
  const labelSelector = { matchLabels: { "batch.kubernetes.io/job-name": name } };
  const apart = {
    requiredDuringSchedulingIgnoredDuringExecution: [
      { topologyKey: "kubernetes.io/hostname", labelSelector },
    ],
  };
  const matchExpressions = [{ key: "kubernetes.io/hostname", operator: "In", values: nodes }];
  const main = {
    name: "main",
    image: "localhost/busybox:demo",
    command: ["sh", "-c", `${script}\nexec sleep 100000`],
    env: Object.entries(env).map(([name, value]) => ({ name, value })),
    securityContext: { capabilities: { add: ["IPC_LOCK"] } },
    resources: { limits: { "topo.io/gpu-nic-pair": 1 } },
  };
  const spec = {
    restartPolicy: "Never",
    hostNetwork: true,
    terminationGracePeriodSeconds: 0,
    affinity: {
      nodeAffinity: {
        requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [{ matchExpressions }] },
      },
      ...(new Set(nodes).size > 1 && { podAntiAffinity: apart }),
    },
    containers: [main],
  };
  const size = { completionMode: "Indexed", completions: nodes.length, parallelism: nodes.length };
  const job = {
    apiVersion: "batch/v1",
    kind: "Job",
    metadata: { name },
    spec: { ...size, template: { metadata: { annotations }, spec } },
  };
  execFileSync("kubectl", ["create", "--filename=-"], { input: JSON.stringify(job) });
}

export const deleteJobs = () => kubectl("delete", "jobs", "--all", "--cascade=foreground");

export const podOf = (job: string) =>
  kubectl(
    "get",
    "pods",
    `--selector=batch.kubernetes.io/job-name=${job}`,
    "--output=jsonpath={.items[0].metadata.name}",
  );
