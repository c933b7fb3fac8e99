//! `orchestra steer`, `cancel` and `export`.

use std::path::Path;

use serde_json::json;

use super::Terminal;
use super::run::warn_if_export_failed;
use crate::model::RunStatus;
use crate::service::{Error, Service, SteerRequest};

pub(super) async fn steer(
    service: &Service,
    request: SteerRequest,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let response = service.steer(request).await?;
    let run = response.run;
    match response.status {
        status if terminal.json => terminal.print_json(&json!({"run": run, "status": status})),
        RunStatus::Running => {
            terminal.print(&format!("run {run} has the message, for its agent's next turn"))
        }
        _ => terminal.print(&format!(
            "run {run} has stopped, and keeps the message until: orchestra resume {run}"
        )),
    };
    Ok(0)
}

pub(super) async fn cancel(
    service: &Service,
    name: &str,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let response = service.cancel(name).await?;
    let run = response.run;
    warn_if_export_failed(&run, response.export_error.as_deref(), terminal);
    if terminal.json {
        terminal.print_json(&json!({"run": run, "status": "cancelled"}));
    } else {
        terminal.print(&format!("run {run} is cancelled; to continue: orchestra resume {run}"));
    }
    Ok(0)
}

pub(super) async fn export(
    service: &Service,
    name: &str,
    config: Option<&Path>,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let done = service.export(name, config).await?;
    if terminal.json {
        terminal.print_json(&done);
    } else {
        terminal.print(&format!(
            "CXDB's context {} has all {} turns of run {}; {} were new",
            done.context, done.turns, done.run, done.appended
        ));
    }
    Ok(0)
}
