//! Tests of the real binary, as a user meets it. One test binary, because each costs a link.

mod commands;
mod configuration;
mod docs;
mod durability;
mod layering;
mod live;
mod models;
mod processes;
mod provider_faults;
mod routing;
mod support;
mod templates;
mod validation;
mod verdicts;
