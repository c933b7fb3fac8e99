//! Starts a container, and makes sure that it is removed however Orchestra ends.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::Mutex;

use super::engine::{
    ContainerEngine, ENGINE_TIMEOUT, ENGINES, engine_error, host_command, no_answer, output_of,
};
use super::mounts::Mounts;
use crate::model::RunId;
use crate::process::find_program;
use crate::timer;

/// The folder in `ORCHESTRA_HOME` that has a folder for each container, under the container's name.
const CONTAINERS_FOLDER: &str = "containers";
/// The file in a container's folder that names its engine.
const ENGINE_FILE: &str = "engine";
/// The folder in a container's folder that holds the pipes of its jobs.
const EXCHANGE_FOLDER: &str = "exchange";
/// Where the container sees that folder.
pub(super) const EXCHANGE_MOUNT: &str = "/.orchestra";
/// The file in that folder that replaces the user's global git configuration.
pub(super) const GIT_CONFIG_FILE: &str = "gitconfig";

/// The watchdog of one container. It starts the container, waits until a pipe from Orchestra
/// closes, and removes the container and its folder. One process does both, so a container that is
/// still starting when Orchestra dies is removed too. With no arguments for `run`, it only removes.
const WATCHDOG_SCRIPT: &str = r#"
engine=$1 name=$2 folder=$3
shift 3
if [ $# -gt 0 ]; then
  if "$engine" run "$@" </dev/null >/dev/null 2>"$folder/errors"; then
    (echo started)
    read -r _
  else
    tr '\n' ' ' <"$folder/errors"
  fi
fi
exec >/dev/null
for pause in 0 1 2; do
  sleep $pause
  if "$engine" rm --force --volumes "$name" ||
    { left=$("$engine" ps --all --quiet --filter "name=$name") && [ -z "$left" ]; }; then
    chmod -R u+rwX "$folder"
    rm -rf "$folder"
    exit 0
  fi
done
exit 1
"#;

/// The container's first process. It sleeps and reaps orphans, and needs no program but `sh`.
const INIT_SCRIPT: &str = "while :; do sh -c 'kill -s STOP $$' & wait; done";

const RUN_ARGUMENTS: [&str; 9] = [
    "--detach",
    "--pull=never",
    "--no-healthcheck",
    "--log-driver=none",
    "--stop-timeout=0",
    "--security-opt=no-new-privileges",
    // Under SELinux, the other way to reach the mounts is to relabel the user's files.
    "--security-opt=label=disable",
    "--workdir=/",
    "--entrypoint=sh",
];

/// What a container is started from.
pub(super) struct ContainerSpec<'a> {
    pub engine: &'a ContainerEngine,
    pub run: &'a RunId,
    /// `ORCHESTRA_HOME`.
    pub home: &'a Path,
    pub mounts: Mounts,
    pub has_network: bool,
    pub git_config: &'a str,
}

/// A container, which is removed at the latest when this value is dropped.
pub(super) struct Container {
    /// The host's path of [`EXCHANGE_MOUNT`].
    pub exchange: PathBuf,
    pub mounts: Mounts,
    name: String,
    engine: PathBuf,
    watchdog: Mutex<ContainerWatchdog>,
}

struct ContainerWatchdog {
    process: Child,
    stdout: Lines<BufReader<ChildStdout>>,
    /// The watchdog's only line: `started`, or the engine's error.
    answer: Option<String>,
}

impl Container {
    /// Returns before the container has started.
    pub fn start(spec: ContainerSpec) -> io::Result<Self> {
        let ContainerSpec { engine, run, home, mounts, has_network, git_config } = spec;
        let name = format!("{}{:08x}", name_prefix(run), fastrand::u32(..));
        let folder = home.join(CONTAINERS_FOLDER).join(&name);
        let exchange = folder.join(EXCHANGE_FOLDER);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&exchange)?;
        fs::write(folder.join(ENGINE_FILE), engine.name)?;
        fs::write(exchange.join(GIT_CONFIG_FILE), git_config)?;
        let mount_arguments = mounts.prepare(&folder, &exchange)?;

        let mut command = watchdog_command(&engine.program, &name, &folder);
        command.args(RUN_ARGUMENTS).args(&engine.run_arguments).args(mount_arguments);
        command.args([format!("--name={name}"), format!("--label=orchestra.run={run}")]);
        if !has_network {
            command.arg("--network=none");
        }
        command.args([&engine.image_id, "-c", INIT_SCRIPT]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn()?;
        let stdout = process.stdout.take().ok_or_else(|| io::Error::other("it has no pipe"))?;
        let watchdog =
            ContainerWatchdog { process, stdout: BufReader::new(stdout).lines(), answer: None };
        let engine = engine.program.clone();
        Ok(Self { exchange, mounts, name, engine, watchdog: Mutex::new(watchdog) })
    }

    pub async fn wait_until_started(&self) -> io::Result<()> {
        let mut watchdog = self.watchdog.lock().await;
        if watchdog.answer.is_none() {
            // A first start can take minutes, while rootless Podman copies the image's layers.
            let line = timer::timeout(ENGINE_TIMEOUT * 10, watchdog.stdout.next_line()).await;
            let line = line.map_err(|_| io::Error::other("the container did not start in time"))?;
            watchdog.answer = Some(line?.unwrap_or_default());
        }
        match watchdog.answer.as_deref().unwrap_or_default() {
            "started" => Ok(()),
            error => Err(engine_error(&format!("the container did not start: {error}"))),
        }
    }

    /// The engine's command that starts `sh` in the container. Further arguments are the shell's.
    pub fn shell(&self, exec_options: &[&str]) -> Command {
        let mut command = host_command(&self.engine);
        command.arg("exec").args(exec_options).args([&self.name, "sh"]).kill_on_drop(true);
        command
    }

    pub async fn is_running(&self) -> bool {
        output_of(self.shell(&[]).args(["-c", ":"])).await.is_ok()
    }

    /// Removes the container, which kills all its processes.
    pub async fn remove(&self) -> io::Result<()> {
        let mut watchdog = self.watchdog.lock().await;
        // Waiting closes the watchdog's stdin.
        let status = timer::timeout(ENGINE_TIMEOUT, watchdog.process.wait()).await;
        if status.map_err(|_| no_answer())??.success() {
            return Ok(());
        }
        // The watchdog itself may have been killed.
        remove_by_folder(self.exchange.parent().unwrap_or(&self.exchange), &self.name).await
    }
}

/// Removes the containers that earlier owners of this run left behind, as after a power cut.
pub(crate) async fn remove_containers(home: &Path, run: &RunId) -> io::Result<()> {
    for name in container_names(home, run) {
        remove_by_folder(&home.join(CONTAINERS_FOLDER).join(&name), &name).await?;
    }
    Ok(())
}

pub(crate) fn has_containers(home: &Path, run: &RunId) -> bool {
    !container_names(home, run).is_empty()
}

fn container_names(home: &Path, run: &RunId) -> Vec<String> {
    let entries = home.join(CONTAINERS_FOLDER).read_dir().into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| name.starts_with(&name_prefix(run))).collect()
}

async fn remove_by_folder(folder: &Path, name: &str) -> io::Result<()> {
    let recorded = fs::read_to_string(folder.join(ENGINE_FILE)).unwrap_or_default();
    let engine = ENGINES.into_iter().find(|engine| *engine == recorded).and_then(find_program);
    let Some(engine) = engine else {
        // The container was never started, or its engine is no longer installed.
        let _ = fs::remove_dir_all(folder);
        return Ok(());
    };
    match output_of(&mut watchdog_command(&engine, name, folder)).await {
        Ok(_) => Ok(()),
        Err(error) => {
            Err(io::Error::other(format!("`{recorded} rm --force {name}` fails: {error}")))
        }
    }
}

fn name_prefix(run: &RunId) -> String {
    format!("orchestra-{run}-")
}

fn watchdog_command(engine: &Path, name: &str, folder: &Path) -> Command {
    let mut command = host_command(Path::new("/bin/sh"));
    command.args(["-c", WATCHDOG_SCRIPT, "watchdog"]).arg(engine).arg(name).arg(folder);
    command
}
