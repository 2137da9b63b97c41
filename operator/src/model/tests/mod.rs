//! The model against a small API server.

mod fabric;
mod failures;
mod jobs;
mod live;
mod objects;
mod placement;
mod pods;
mod random;
mod remediation;
mod retention;
mod scheduler;
mod server;
mod verdicts;
mod watched;
mod workloads;
