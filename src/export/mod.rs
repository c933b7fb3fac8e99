//! Exporters, which copy a run's log to other systems.

mod cxdb;

pub(crate) use cxdb::{CxdbTarget, Exported, Mirror, export};
