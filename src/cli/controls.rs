//! `orchestra steer`, `cancel` and `export`.

use std::path::Path;

use serde_json::json;

use super::run::warn_of_the_mirror;
use super::{Terminal, errors};
use crate::engine::{Engine, Error};
use crate::model::RunStatus;

pub(super) async fn steer(
    engine: &Engine,
    name: &str,
    text: &str,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let history = engine.history()?;
    let run = history.find(name)?;
    match history.steer(&run, text).await? {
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

pub(super) async fn cancel(engine: &Engine, name: &str, terminal: &Terminal) -> Result<u8, Error> {
    let history = engine.history()?;
    let run = history.find(name)?;
    warn_of_the_mirror(&run, engine.cancel(&run).await?.as_deref(), terminal);
    if terminal.json {
        terminal.print_json(&json!({"run": run, "status": "cancelled"}));
    } else {
        terminal.print(&format!("run {run} is cancelled; to go on: orchestra resume {run}"));
    }
    Ok(0)
}

pub(super) async fn export(
    engine: &Engine,
    name: &str,
    config: Option<&Path>,
    terminal: &Terminal,
) -> Result<u8, Error> {
    match engine.export(name, config).await? {
        Ok(done) if terminal.json => terminal.print_json(&done),
        Ok(done) => terminal.print(&format!(
            "CXDB's context {} has all {} turns of run {}; {} were new",
            done.context, done.turns, done.run, done.appended
        )),
        Err(why) => {
            errors::say(
                terminal,
                &why,
                Some("check `cxdb` in orchestra.yaml; this command goes on where it stopped"),
            );
            return Ok(1);
        }
    };
    Ok(0)
}
