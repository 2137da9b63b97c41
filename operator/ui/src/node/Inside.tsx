// Sockets, NUMA nodes, switches and devices as boxes within boxes.
import { Link } from "../address";
import { routes, useLive } from "../api/live";
import type { Problem, Topology } from "../api/types";
import { Badge } from "../frame/Problems";
import { Unavailable } from "../frame/states";
import { Cpus } from "./Cpus";
import { Branches } from "./devices";
import { History } from "./History";
import { Mark, type Share, sharesOf } from "./shares";
import { type Device, branchesOf } from "./tree";

type NumaNode = Topology["numaNodes"][number];

export function Inside({ node: name, pod }: { node: string; pod: string | undefined }) {
  const { data: node, failure } = useLive(routes.node(name));
  if (!node) return <Unavailable failure={failure} />;
  const shares = sharesOf(node, pod);
  const { numaNodes, gpus, nics, drives } = node.topology;
  const devices = [
    ...gpus.map((gpu) => ({ ...gpu, kind: "gpu" as const })),
    // A NIC is drawn where it reaches GPU memory.
    ...nics.map((nic) => ({ ...nic, pciePath: (nic.dataDirect ?? nic).pciePath, kind: "nic" as const })),
    ...drives.map((drive) => ({ ...drive, kind: "drive" as const })),
  ];
  const places = new Set(devices.flatMap(({ address, pciePath }) => [address, ...pciePath]));
  const unplaced = node.problems.filter(({ subject }) => !places.has(subject));
  const on = (id: number) => devices.filter(({ numaNode }) => numaNode === id);
  const homeless = devices.filter(({ numaNode }) => numaNodes.every(({ id }) => id !== numaNode));
  const used = numaNodes.filter(({ id, cpus }) => cpus || on(id).length);
  const box = (key: string, devices: Device[], numa?: NumaNode) => (
    <section key={key} class="box numa" aria-label={key}>
      <h4>
        {key} {numa?.cpus && <span class="quiet">CPUs {numa.cpus}</span>}
      </h4>
      {numa?.cpus && <Cpus node={node} cpus={numa.cpus} shares={shares} />}
      <Branches node={node} shares={shares} branches={branchesOf(devices)} />
    </section>
  );
  return (
    <section class={pod ? "inside one-pod" : "inside"} aria-label={`Inside ${name}`}>
      <h2>
        <Link to={{ node: name }}>{name}</Link> <span class="quiet">{node.instanceId}</span>
        {unplaced
          .filter(({ pod }) => !pod)
          .map((problem, position) => (
            <Badge key={position} problem={problem} />
          ))}
      </h2>
      <ul class="pods">
        {shares.map((share) => (
          <Pod key={share.id} share={share} problems={unplaced} />
        ))}
      </ul>
      <div class="sockets">
        {[...new Set(used.map(({ socket }) => socket))].map((socket) => (
          <section key={socket} class="box socket">
            <h3>{socket == null ? "No known socket" : `Socket ${socket}`}</h3>
            {used
              .filter((numa) => numa.socket === socket)
              .map((numa) => box(`NUMA node ${numa.id}`, on(numa.id), numa))}
          </section>
        ))}
        {homeless.length > 0 && box("No known NUMA node", homeless)}
      </div>
      <History node={node} />
    </section>
  );
}

function Pod({ share, problems }: { share: Share; problems: Problem[] }) {
  const { namespace, name, job } = share.pod;
  const own = problems.filter((problem) => problem.namespace === namespace && problem.pod === name);
  return (
    <li class={share.className}>
      <Mark share={share} />
      <Link to={{ namespace, pod: name }}>{share.id}</Link>
      {job && (
        <span>
          <small>job</small> <Link to={{ namespace, job }}>{job}</Link>
        </span>
      )}
      <span class="quiet">{share.alignment}</span>
      {own.map((problem, position) => (
        <Badge key={position} problem={problem} />
      ))}
    </li>
  );
}
