//! Runs one job in a container, and stops it there. Killing the engine's client would not.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::engine::{engine_error, output_of};
use super::lifetime::Container;
use super::output::{OutputSource, OutputTarget, named_pipe, path_in_container};
use crate::config::ChildVariables;
use crate::process::output_log::LogQuota;
use crate::process::{Capture, Ending, Job, MARKER_VARIABLE, Program};
use crate::timer;

/// How often to send SIGKILL before removing the whole container.
const MAX_KILL_ROUNDS: u32 = 5;

/// Signals a job's processes, which are found as in `process_tree.rs`. Its arguments are the
/// signal, the marker and the known sessions. If any process was alive, it prints the sessions.
/// Session leaders come first, because a shell whose child dies first may exit without its trap.
const SIGNAL_SCRIPT: &str = r#"
signal=$1 marker=$2
shift 2
sessions=" $* " members=" "
for round in 1 2; do
  for folder in /proc/[0-9]*; do
    id=${folder#/proc/} found=
    case " 1 $$$members" in *" $id "*) continue ;; esac
    read -r stat <"$folder/stat" || continue
    set -- ${stat##*) }
    [ "$1" != Z ] || continue
    case $sessions in *" $4 "*) found=1 ;; esac
    case $members in *" $2 "*) found=1 ;; esac
    [ -n "$found" ] || while IFS= read -r line || [ -n "$line" ]; do
      case $line in *"$marker"*) found=1 ;; esac
    done <"$folder/environ"
    [ -n "$found" ] || continue
    if [ "$id" = "$4" ]; then members=" $id$members"; else members="$members$id "; fi
    [ "$4" -le 1 ] || sessions="$sessions$4 "
  done
done
[ "$members" != " " ] || exit 0
kill -s "$signal" $members
echo "alive$sessions"
"#;

/// What the image and the engine can do.
#[derive(Clone, Copy, Default)]
pub(super) struct Features {
    pub has_bash: bool,
    /// False if the container runs on another kernel, as in Docker Desktop.
    has_named_pipes: bool,
}

impl Features {
    /// Fails unless the container can run `sh` and write to a mount.
    pub async fn of(container: &Container) -> io::Result<Self> {
        container.wait_until_started().await?;
        let pipe = named_pipe(&container.exchange).ok();
        let pipe_path = pipe.as_ref().and_then(|(_, target)| target.path_in_container());
        let file = tempfile::NamedTempFile::new_in(&container.exchange)?;
        let script = r#"command -v bash; (echo 1<>"$1") 2>/dev/null; echo >"$2""#;
        let mut shell = container.shell(&[]);
        shell.args(["-c", script, "sh"]).arg(pipe_path.unwrap_or_else(|| "/dev/null".into()));
        let bash = output_of(shell.arg(path_in_container(file.path()))).await?;
        if file.as_file().metadata()?.len() == 0 {
            return Err(io::Error::other("the container does not share this machine's files"));
        }
        let has_named_pipes =
            pipe.is_some_and(|(reader, _target)| File::from(reader).read_exact(&mut [0]).is_ok());
        Ok(Self { has_bash: !bash.is_empty(), has_named_pipes })
    }
}

/// One job in one container.
pub(super) struct Exec<'a> {
    pub container: &'a Container,
    pub features: Features,
    pub job: &'a Job<'a>,
    pub variables: ChildVariables,
    pub log_quota: &'a Arc<LogQuota>,
}

impl Exec<'_> {
    /// An error of the kind `NotFound` means that the image lacks the job's program.
    pub async fn run(
        &self,
        [stdout, stderr]: [&mut Capture; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Ending> {
        stdout.open(self.log_quota).and_then(|()| stderr.open(self.log_quota))?;
        let (stdout_source, mut stdout_target) = self.stream(self.job.spool.is_some())?;
        let (stderr_source, mut stderr_target) = self.stream(false)?;
        // The job writes its process id here. That tells its exit code from the engine's own.
        let (pid_file, pid_path) =
            tempfile::NamedTempFile::new_in(&self.container.exchange)?.into_parts();
        let script = self.script(&pid_path, [&stdout_target, &stderr_target]);
        let marker = format!("{MARKER_VARIABLE}={:016x}/", fastrand::u64(..));
        let mut engine_errors = tempfile::tempfile()?;

        let mut command =
            self.container.shell(&["--interactive", "--detach-keys=", "--env", &marker]);
        command.stdin(Stdio::piped());
        command.stdout(stdout_target.take_engine_stream().unwrap_or_else(Stdio::null));
        command.stderr(
            stderr_target.take_engine_stream().unwrap_or(engine_errors.try_clone()?.into()),
        );
        let mut client = command.spawn()?;
        drop(command);
        let exited = CancellationToken::new();

        let wait = async {
            let finish = async {
                if let Some(mut stdin) = client.stdin.take() {
                    // If the client has exited, the empty file of the process id says so.
                    let _ = stdin.write_all(&script).await;
                }
                client.wait().await
            };
            let ending = tokio::select! {
                biased;
                status = finish => match status?.code() {
                    Some(code) => Ending::Exited(code),
                    None => return Err(io::Error::other("the container engine's client was killed")),
                },
                () = cancel.cancelled() => Ending::Cancelled,
                () = timer::expiry(self.job.timeout) => Ending::TimedOut,
            };
            if !matches!(ending, Ending::Exited(_)) {
                self.stop(&pid_path, &pid_file, &marker, self.job.grace).await?;
                let _ = client.kill().await;
            }
            drop((stdout_target, stderr_target));
            exited.cancel();
            Ok(ending)
        };
        let max_bytes = self.log_quota.max_log_bytes;
        let result = tokio::try_join!(
            wait,
            stdout_source.copy_to(stdout, max_bytes, &exited),
            stderr_source.copy_to(stderr, max_bytes, &exited)
        );
        match (result, first_line(&pid_file).as_str()) {
            (Err(error), _) => {
                let _ = self.stop(&pid_path, &pid_file, &marker, Duration::ZERO).await;
                Err(error)
            }
            (Ok((Ending::Exited(_), ..)), "missing") => {
                Err(io::Error::new(io::ErrorKind::NotFound, "it is not in the `sandbox.image`"))
            }
            (Ok((Ending::Exited(code), ..)), "") => {
                let mut errors = format!("the container's engine exited with {code}. ");
                let _ =
                    engine_errors.rewind().and_then(|()| engine_errors.read_to_string(&mut errors));
                Err(engine_error(&errors))
            }
            (Ok((ending, ..)), _) => Ok(ending),
        }
    }

    fn stream(&self, is_spooled: bool) -> io::Result<(OutputSource, OutputTarget)> {
        match (self.features.has_named_pipes, is_spooled) {
            (false, _) => OutputSource::engine_stream(),
            (true, false) => OutputSource::named_pipe(&self.container.exchange),
            (true, true) => OutputSource::spool(&self.container.exchange),
        }
    }

    /// The script that becomes the job. It is sent on stdin, because other users of the machine can
    /// read a command line, and the variables may hold secrets.
    fn script(&self, pid_path: &Path, [stdout, stderr]: [&OutputTarget; 2]) -> Vec<u8> {
        let words: Vec<&OsStr> = match &self.job.program {
            Program::Script(script) => {
                vec![
                    OsStr::new(if self.features.has_bash { "bash" } else { "sh" }),
                    script.as_os_str(),
                ]
            }
            Program::Command(program, arguments) => {
                [OsStr::new(program)].into_iter().chain(arguments.iter().map(OsStr::new)).collect()
            }
        };
        let pid_path = path_in_container(pid_path);
        let stdin = self.job.stdin.unwrap_or(Path::new("/dev/null"));

        // The shell reads all that is in the braces first, so that stdin can then be replaced.
        let mut script = ShellText::default();
        script.code("{\ncd ").word(self.job.cwd).code(" || exit\n");
        for (name, value) in &self.variables {
            // `command` keeps the shell alive if it does not accept the name.
            let assignment = [name.as_os_str(), value].join(OsStr::new("="));
            script.code("command export ").word(assignment).code(" 2>/dev/null\n");
        }
        script.code("command -v ").word(words[0]).code(" >/dev/null || { echo missing >>");
        script.word(&pid_path).code("; exit 127; }\nexec <").word(stdin);
        for (redirection, target) in [(" >>", stdout), (" 2>>", stderr)] {
            if let Some(path) = target.path_in_container() {
                script.code(redirection).word(path);
            }
        }
        script.code("\n[ -e ").word(&pid_path).code(" ] || exit\necho $$ >>").word(&pid_path);
        script.code("\nexec");
        for word in words {
            script.code(" ").word(word);
        }
        script.code("\n}\n");
        script.0
    }

    /// Sends SIGTERM, then SIGKILL after `grace`, and waits until the job's processes are gone.
    async fn stop(
        &self,
        pid_path: &Path,
        pid_file: &File,
        marker: &str,
        grace: Duration,
    ) -> io::Result<()> {
        // A job that has not started yet does not start without this file.
        let _ = std::fs::remove_file(pid_path);
        let mut sessions: Vec<u32> = first_line(pid_file).parse().into_iter().collect();
        let mut terminated_at: Option<Instant> = None;
        let mut kill_rounds = 0;
        while kill_rounds < MAX_KILL_ROUNDS {
            let signal = match terminated_at {
                None if !grace.is_zero() => "TERM",
                Some(time) if time.elapsed() < grace => "0",
                _ => {
                    kill_rounds += 1;
                    "KILL"
                }
            };
            let mut shell = self.container.shell(&[]);
            shell.args(["-c", SIGNAL_SCRIPT, "sh", signal, marker]);
            match output_of(shell.args(sessions.iter().map(u32::to_string))).await {
                Ok(alive) if alive.is_empty() => return Ok(()),
                Ok(alive) => sessions = alive.split_whitespace().flat_map(str::parse).collect(),
                Err(_) => break,
            }
            sessions.sort_unstable();
            sessions.dedup();
            terminated_at.get_or_insert_with(Instant::now);
        }
        self.container.remove().await
    }
}

fn first_line(file: &File) -> String {
    let mut buffer = [0; 16];
    let length = file.read_at(&mut buffer, 0).unwrap_or(0);
    String::from_utf8_lossy(&buffer[..length]).lines().next().unwrap_or_default().to_owned()
}

/// Shell code as bytes, because paths and values need not be UTF-8.
#[derive(Default)]
struct ShellText(Vec<u8>);

impl ShellText {
    fn code(&mut self, code: &str) -> &mut Self {
        self.0.extend(code.bytes());
        self
    }

    fn word(&mut self, word: impl AsRef<OsStr>) -> &mut Self {
        self.0.push(b'\'');
        for &byte in word.as_ref().as_bytes() {
            match byte {
                b'\'' => self.0.extend(br"'\''"),
                _ => self.0.push(byte),
            }
        }
        self.code("'")
    }
}
