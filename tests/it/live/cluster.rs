//! Real workers, on a real Temporal and a real PostgreSQL. They need a build with the feature `cluster`.

mod bench;
mod commands;
mod failover;
mod fleet;
mod items;
mod outages;
mod servers;
mod waiting;
