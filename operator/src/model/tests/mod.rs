//! The model against a small API server.

mod jobs;
mod live;
mod objects;
mod pods;
mod random;
mod server;
mod verdicts;
mod workloads;
