//! Finds Podman or Docker, and holds the arguments in which they differ.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{getegid, geteuid};
use serde_json::Value;
use tokio::process::Command;

use crate::config::BadInput;
use crate::model::text;
use crate::process::{MARKER_VARIABLE, find_program, start_new_session};
use crate::timer;

/// The engines, in the order in which they are tried.
pub(super) const ENGINES: [&str; 2] = ["podman", "docker"];
pub(super) const ENGINE_TIMEOUT: Duration = Duration::from_secs(60);

/// What root needs to unpack archives and install packages. Other users get no capability.
const ROOT_CAPABILITIES: [&str; 6] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"];

/// An engine that works and has the image.
pub(super) struct ContainerEngine {
    pub name: &'static str,
    pub program: PathBuf,
    /// The image's id, so that a tag that moves during the run changes nothing.
    pub image_id: String,
    /// The names of the variables that the image sets.
    pub image_variables: BTreeSet<String>,
    /// The arguments of `run` that depend on how the engine is installed.
    pub run_arguments: Vec<String>,
}

impl ContainerEngine {
    /// Nothing is pulled, because a download could be large and need a login.
    pub async fn with_image(image: &str) -> Result<Self, BadInput> {
        let (mut broken, mut lacks_image) = (None, None);
        for name in ENGINES {
            let Some(program) = find_program(name) else { continue };
            let info = match json_of(&program, &["info", "--format", "{{json .}}"]).await {
                Ok(info) => info,
                Err(error) => {
                    broken.get_or_insert(BadInput::new(
                        format!("`sandbox.image` needs {name}, which does not work: {error}"),
                        format!("start or repair it, until `{name} info` succeeds"),
                    ));
                    continue;
                }
            };
            match json_of(&program, &["image", "inspect", "--", image]).await {
                Ok(found) => return Ok(Self::new(name, program, &info, &found[0])),
                Err(error) => {
                    lacks_image.get_or_insert(BadInput::new(
                        format!("{name} does not have `{image}`, the `sandbox.image`: {error}"),
                        format!("run `{name} pull {image}`, or build the image"),
                    ));
                }
            }
        }
        Err(lacks_image.or(broken).unwrap_or_else(|| {
            BadInput::new(
                "`sandbox.image` needs Podman or Docker, and neither is installed",
                "install one of them, or remove `sandbox.image`",
            )
        }))
    }

    fn new(name: &'static str, program: PathBuf, info: &Value, image: &Value) -> Self {
        let variables = image["Config"]["Env"].as_array().into_iter().flatten();
        let names = variables.filter_map(|it| Some(it.as_str()?.split_once('=')?.0.to_owned()));
        Self {
            name,
            program,
            image_id: image["Id"].as_str().unwrap_or_default().to_owned(),
            image_variables: names.collect(),
            run_arguments: run_arguments(info),
        }
    }
}

/// Chooses the container's user so that new files belong to the user who runs Orchestra.
fn run_arguments(info: &Value) -> Vec<String> {
    let mut arguments = Vec::new();
    let mut user = (geteuid().as_raw(), getegid().as_raw());
    let has_option = |name: &str| {
        info["SecurityOptions"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
    };
    // Only Podman reports `host`. The program's name says nothing, since `docker` may be Podman.
    if let Some(host) = info.get("host") {
        // Podman would copy these from its own environment, passwords of proxies included.
        arguments.extend(["--env-host=false".to_owned(), "--http-proxy=false".to_owned()]);
        if host["security"]["rootless"] == true {
            arguments.push("--userns=keep-id".to_owned());
        }
    } else if has_option("name=rootless") {
        // Rootless Docker maps the container's root to the user.
        user = (0, 0);
    } else if has_option("name=userns") {
        arguments.push("--userns=host".to_owned());
    }
    arguments.extend([format!("--user={}:{}", user.0, user.1), "--cap-drop=ALL".to_owned()]);
    if user.0 == 0 {
        arguments.extend(ROOT_CAPABILITIES.map(|name| format!("--cap-add={name}")));
    }
    arguments
}

/// A command on the host that Ctrl-C does not reach. It has no marker variable, because an engine's
/// helpers inherit its variables and must outlive the run's commands.
pub(super) fn host_command(program: &Path) -> Command {
    let mut command = std::process::Command::new(program);
    command.env_remove(MARKER_VARIABLE).current_dir("/").stdin(Stdio::null());
    start_new_session(&mut command);
    command.into()
}

/// Runs a short command, and returns its stdout. If it fails, the error is the end of its stderr.
pub(super) async fn output_of(command: &mut Command) -> io::Result<String> {
    let output = timer::timeout(ENGINE_TIMEOUT, command.kill_on_drop(true).output());
    let output = output.await.map_err(|_| no_answer())??;
    if !output.status.success() {
        return Err(engine_error(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(super) fn engine_error(stderr: &str) -> io::Error {
    io::Error::other(text::one_line(&text::head_and_tail(stderr.trim(), 500), 600))
}

pub(super) fn no_answer() -> io::Error {
    io::Error::other(format!("no answer in {}", text::duration(ENGINE_TIMEOUT)))
}

async fn json_of(program: &Path, arguments: &[&str]) -> io::Result<Value> {
    let output = output_of(host_command(program).args(arguments)).await?;
    let json: Value = serde_json::from_str(&output).map_err(io::Error::other)?;
    // Some versions of `docker info` succeed when the daemon is down.
    match json["ServerErrors"][0].as_str() {
        Some(error) => Err(engine_error(error)),
        None => Ok(json),
    }
}
