// `npm run lint` generates the schema from openapi.json.
import type { components } from "./schema";

type Schemas = components["schemas"];

export type Collectives = Schemas["Collectives"];
export type Communicator = Schemas["Communicator"];
export type Connection = Schemas["Link"];
export type Rank = Schemas["Member"];
export type Verdict = Schemas["Verdict"];
export type GpuOutline = Schemas["GpuOutline"];
export type GpuStatus = Pick<GpuOutline, "state" | "notOffered" | "outOfService">;
export type Finding = Schemas["Finding"];
export type Row = Schemas["Row"];
export type Cable = Schemas["Cable"];
export type GpuState = Schemas["GpuState"];
export type JobDetail = Schemas["JobDetail"];
export type JobMember = Schemas["JobMember"];
export type LiveGpu = Schemas["LiveGpu"];
export type LiveNic = Schemas["LiveNic"];
export type Matches = Schemas["Matches"];
export type NodeDetail = Schemas["NodeDetail"];
export type NodeOutline = Schemas["NodeOutline"];
export type Overview = Schemas["Overview"];
export type PodShare = Schemas["PodShare"];
export type Problem = Schemas["Problem"];
export type Topology = Schemas["Topology"];
export type Traffic = Schemas["Traffic"];
export type Wiring = Schemas["Wiring"];
export type Scope = Pick<Problem, "namespace" | "job" | "pod" | "node">;
