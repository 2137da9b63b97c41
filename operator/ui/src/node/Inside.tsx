// Sockets, NUMA nodes, switches and devices as boxes within boxes.
import { Link } from "../address";
import { routes, useLive } from "../api/live";
import type { Problem, Scope, Topology } from "../api/types";
import { Badge } from "../frame/Problems";
import { Unavailable } from "../frame/states";
import { Cpus } from "./Cpus";
import { Branches } from "./devices";
import { History } from "./History";
import { Mark, type Share, sharesOf } from "./shares";
import { type Device, branchesOf } from "./tree";

type NumaNode = Topology["numaNodes"][number];

export function Inside({ node: name, scope }: { node: string; scope: Scope }) {
  const { data, failure } = useLive(routes.node(name, scope));
  if (!data) return <Unavailable failure={failure} />;
  const pod = scope.pod ? `${scope.namespace}/${scope.pod}` : undefined;
  // Pods may share a device, and the others' problems are not this one's.
  const isOwn = (problem: Problem) => !pod || !problem.pod || `${problem.namespace}/${problem.pod}` === pod;
  const node = { ...data, problems: data.problems.filter(isOwn) };
  const shares = sharesOf(node, pod);
  const { numaNodes, gpus, nics, drives } = node.topology;
  const functions = new Map(
    nics.flatMap(({ dataDirect }) => (dataDirect ? [[dataDirect.address, dataDirect]] : [])),
  );
  const placed = (kind: Device["kind"], all: { address: string; numaNode?: number | null }[]) =>
    all.map(({ address, numaNode }) => ({ kind, address, numaNode, links: node.pcieLinks[address] ?? [] }));
  const devices = [
    ...placed("gpu", gpus),
    ...placed("nic", nics),
    ...placed("function", [...functions.values()]),
    ...placed("drive", drives),
  ];
  const places = new Set(devices.flatMap(({ links }) => links.flat()));
  const unplaced = node.problems.filter(({ subject, device }) => !device && !places.has(subject));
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
      <ul class="pods" aria-label="Pods">
        {shares
          .toSorted((a, b) => Number(b.id === pod) - Number(a.id === pod))
          .map((share) => (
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
      <span class="quiet">{share.alignment}</span>
      {job && (
        <span>
          <small>job</small> <Link to={{ namespace, job }}>{job}</Link>{" "}
          <span class="quiet">{share.jobAlignment}</span>
        </span>
      )}
      {own.map((problem, position) => (
        <Badge key={position} problem={problem} />
      ))}
    </li>
  );
}
