//! Chooses a run's sandbox, and refuses a run that needs one on a system that has none.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::{BadInput, Config, SandboxMode, files};
use crate::model::Setup;
use crate::process::{HostSandbox, Sandbox};
use crate::runtime::Engine;
use crate::runtime::workspace_setup::resolve_links;

/// How much a run depends on a sandbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SandboxNeed {
    /// The run has no agent.
    None,
    /// The run's agents only read, so it can do without a sandbox.
    Optional,
    /// The run may execute code that an agent wrote.
    Required,
}

/// Returns `None` if the run's processes are not sandboxed.
pub(super) async fn sandbox(
    engine: &Engine,
    config: &Config,
    setup: &Setup,
    need: SandboxNeed,
    notices: &mut Vec<String>,
) -> Result<Option<Arc<dyn Sandbox>>, BadInput> {
    let need = match config.sandbox.mode.unwrap_or_default() {
        SandboxMode::Auto => need,
        SandboxMode::Required => SandboxNeed::Required,
        SandboxMode::Off => SandboxNeed::None,
    };
    if need == SandboxNeed::None {
        return Ok(None);
    }
    match HostSandbox::check_support(&config.sandbox) {
        Ok(()) => {}
        Err(lack) if need == SandboxNeed::Required => {
            return Err(BadInput::new(
                format!("the run needs a sandbox, and {}", lack.what),
                lack.fix,
            ));
        }
        Err(lack) => {
            notices.push(format!("{}, so agents' read-only commands are not confined", lack.what));
            return Ok(None);
        }
    }
    let repos =
        setup.workspace.iter().flat_map(|it| &it.repos).flat_map(|it| [&it.checkout, &it.git_dir]);
    let guarded = repos.map(PathBuf::as_path).chain([files::project(&setup.workdir), &engine.home]);
    let guarded: Vec<_> = guarded.map(resolve_links).collect();
    Ok(Some(Arc::new(HostSandbox::new(&config.sandbox, &guarded))))
}
