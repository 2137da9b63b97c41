//! The model against a small API server.

mod jobs;
mod objects;
mod pods;
mod random;
mod server;
mod workloads;
