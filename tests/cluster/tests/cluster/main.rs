//! Topo on real clusters. These tests need root, so they run only with `--include-ignored`.
#![cfg(test)]

mod allocation;
mod browser;
mod chart;
mod cluster;
mod collectives;
mod confinement;
mod cpus;
mod crashes;
mod doctor;
mod double_booking;
mod dra;
mod examples;
mod fabric;
mod first_day;
mod handover;
mod hangs;
mod hardware;
mod health;
mod jobs;
mod life_cycle;
mod live;
mod monitoring;
mod network;
mod operator;
mod placement;
mod plugin;
mod pod;
mod release;
mod remediation;
mod restarts;
mod runtime;
mod scenarios;
mod storage;
mod tenants;
mod view;
