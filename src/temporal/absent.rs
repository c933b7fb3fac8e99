//! What a build without the feature `cluster` has in Temporal's place.

use std::sync::Arc;

use super::{HOW_TO_GET_IT, Shifts};
use crate::config::{BadInput, TemporalSection};
use crate::model::RunId;

pub(crate) enum Line {}

impl Line {
    pub async fn open(_: &TemporalSection, _: &str) -> Result<Self, BadInput> {
        Err(BadInput::new("this build of Orchestra has no workers", HOW_TO_GET_IT))
    }

    pub async fn wake(&self, _: &RunId, _: &str) -> Result<(), String> {
        match *self {}
    }

    pub async fn work(self, _: Arc<dyn Shifts>, _: usize, _: impl Future) -> Result<(), String> {
        match self {}
    }
}
