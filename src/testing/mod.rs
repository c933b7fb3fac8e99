//! Runs without the outside world: simulated, scripted and replayed environments, and pipeline tests.
//!
//! [`RunMode`] chooses the environment of every run, and gives an ordinary run the local one.

mod clock;
mod factory;
pub(crate) mod replay;
mod replay_log;
mod replayed;
mod script;
mod scripted;
mod simulated;
pub(crate) mod suite;
pub(crate) mod test_run;
mod wrapper;

pub(crate) use factory::RunMode;
pub(crate) use replay::Replayed;
pub(crate) use replay_log::{Divergence, DivergenceKind};
