//! Faults of the world around a run. `docs/reliability.md` says what each must come to.

mod crowds;
mod disk;
mod output;
mod provider;
mod store;

use serde_json::Value;

use crate::support::provider::{Answer, Api, Request};
use crate::support::{Project, Ran};

/// The reply of an agent that runs so many commands, one a turn, and then ends. Each adds its
/// number to the file `calls`.
fn counting_to(calls: usize, api: Api, request: &Request) -> Answer {
    match request.results().len() {
        done if done < calls => api.runs(&format!("echo {done} | tee -a calls")),
        _ => api.says("Done."),
    }
}

fn numbers_below(end: usize) -> String {
    (0..end).map(|number| format!("{number}\n")).collect()
}

/// What `log --json` printed.
fn turns_in(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn ids_in(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|run| run["run"].as_str().unwrap()).collect()
}

/// A run that has failed at `gate`, and that passes once there is a file `open`.
fn failed_run() -> (Project, Ran) {
    let project = Project::of_commands(
        r#"paid [script="printf x >> paid; seq 1000; echo $ORCHESTRA_RUN_ID"]
           gate [script="test -e open"]
           start -> paid -> gate -> exit"#,
    );
    let ran = project.run();
    ran.fails_at("gate", "exit_code");
    (project, ran)
}
