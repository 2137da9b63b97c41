//! The model against a small API server.

mod jobs;
mod live;
mod objects;
mod placement;
mod pods;
mod random;
mod scheduler;
mod server;
mod verdicts;
mod workloads;
