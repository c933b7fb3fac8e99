//! Chooses the environment of a run: local, and perhaps simulated, scripted or replayed.

use std::sync::Arc;

use super::clock::VirtualClock;
use super::replay_log::ReplayLog;
use super::replayed::{ReplayBackend, ReplayEnvironment};
use super::script::{Script, ScriptedModel};
use super::scripted::ScriptedEnvironment;
use super::simulated::{SimulatedEnvironment, SimulationBackend};
use crate::agent::{Backend, Model};
use crate::config::BadInput;
use crate::env::{
    Clock, Environment, EnvironmentBuilder, EnvironmentFactory, LocalEnvironment, Restrictions,
    SystemClock,
};
use crate::model::{Pipeline, Settings, SourceFile};

/// The [`EnvironmentFactory`] for each way of running a pipeline.
#[derive(Clone)]
pub(crate) enum RunMode {
    /// An ordinary run, which its settings may still make simulated or scripted.
    Normal,
    Test {
        clock: Arc<VirtualClock>,
        script: Arc<Script>,
        restrictions: Restrictions,
    },
    Replay {
        clock: Arc<VirtualClock>,
        log: Arc<ReplayLog>,
    },
}

impl EnvironmentFactory for RunMode {
    fn clock(&self) -> Arc<dyn Clock> {
        match self {
            Self::Normal => Arc::new(SystemClock::default()),
            Self::Test { clock, .. } | Self::Replay { clock, .. } => clock.clone(),
        }
    }

    fn restrictions(&self) -> Restrictions {
        match self {
            Self::Normal => Restrictions::default(),
            Self::Test { restrictions, .. } => {
                Restrictions { no_services: true, confines_commands: true, ..*restrictions }
            }
            Self::Replay { .. } => Restrictions {
                no_services: true,
                no_workspace: true,
                no_network: false,
                confines_commands: false,
                ignores_files: true,
            },
        }
    }

    fn recorded_script(&self) -> Option<SourceFile> {
        let name = match self {
            Self::Normal => return None,
            Self::Test { .. } => "the test",
            Self::Replay { .. } => "the record",
        };
        Some(SourceFile { name: name.to_owned(), text: String::new() })
    }

    fn builder(
        &self,
        settings: &Settings,
        pipeline: &Pipeline,
    ) -> Result<Box<dyn EnvironmentBuilder>, BadInput> {
        let script = match (self, &settings.script) {
            (Self::Normal, None) => None,
            (Self::Normal, Some(source)) => Some(Arc::new(Script::parse(source, pipeline)?)),
            (Self::Test { script, .. }, _) => Some(script.clone()),
            // An empty script stands in for the providers, so that a replay needs no key.
            (Self::Replay { .. }, _) => Some(Arc::default()),
        };
        Ok(Box::new(Mocks { mode: self.clone(), script, is_simulated: settings.simulate }))
    }
}

/// What stands in for the outside world in one run, if anything does.
struct Mocks {
    mode: RunMode,
    script: Option<Arc<Script>>,
    is_simulated: bool,
}

impl Mocks {
    fn simulated_if_asked(&self, inner: Arc<dyn Environment>) -> Arc<dyn Environment> {
        if self.is_simulated { Arc::new(SimulatedEnvironment { inner }) } else { inner }
    }
}

impl EnvironmentBuilder for Mocks {
    fn mock_model(&self) -> Option<Arc<dyn Model>> {
        Some(Arc::new(ScriptedModel(self.script.clone()?)))
    }

    fn mock_tool_names(&self) -> Vec<&str> {
        self.script.iter().flat_map(|script| script.tools()).collect()
    }

    fn has_mock_calls(&self, node: &str) -> bool {
        self.script.as_ref().is_some_and(|script| script.has_calls_for(node))
    }

    fn simulation_backend(&self) -> Arc<dyn Backend> {
        Arc::new(SimulationBackend)
    }

    fn wrap_backend(&self, configured: Arc<dyn Backend>) -> Arc<dyn Backend> {
        match &self.mode {
            RunMode::Replay { log, .. } => {
                Arc::new(ReplayBackend { log: log.clone(), original: configured })
            }
            RunMode::Normal | RunMode::Test { .. } => configured,
        }
    }

    fn build(&self, mut local: LocalEnvironment) -> Arc<dyn Environment> {
        local.ignores_files |= self.is_simulated;
        let local: Arc<dyn Environment> = Arc::new(local);
        // A replay calls handlers itself, so a simulation must wrap it to replace them.
        if let RunMode::Replay { log, .. } = &self.mode {
            return self.simulated_if_asked(Arc::new(ReplayEnvironment {
                inner: local,
                log: log.clone(),
                is_simulated: self.is_simulated,
            }));
        }
        let inner = self.simulated_if_asked(local);
        match self.script.clone() {
            Some(script) => {
                let is_test = matches!(self.mode, RunMode::Test { .. });
                Arc::new(ScriptedEnvironment { inner, script, is_test })
            }
            None => inner,
        }
    }
}
