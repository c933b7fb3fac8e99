//! Records the moment at which Orchestra dies, which nothing inside the process can do, and then
//! starts a command that cleans up.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

/// Waits until a pipe from Orchestra closes. Unless the first file is empty, it then appends the
/// names of the other files that are newer, and so sets its modification time. The pause gives the
/// watchdog time to kill the run's processes.
const SCRIPT: &str = r#"
read -r _
record=$1
shift
[ -s "$record" ] || exit
for file; do
  shift
  [ "$record" -nt "$file" ] || set -- "$@" "$file"
done
printf '%s\0' '' "$@" >> "$record"
[ -n "$program" ] && sleep 0.5 && exec "$program" "$subcommand"
"#;

/// The command to start after a crash. A program that only uses the library has none.
static FOLLOW_UP: OnceLock<FollowUp> = OnceLock::new();

struct FollowUp {
    program: PathBuf,
    subcommand: &'static str,
    home: PathBuf,
}

pub(crate) struct CrashRecorder(Child);

impl CrashRecorder {
    /// Has every recorder start this program again after a crash, with `home` as `ORCHESTRA_HOME`.
    pub fn follow_up_with(subcommand: &'static str, home: &Path) {
        if let Ok(program) = std::env::current_exe() {
            FOLLOW_UP.get_or_init(|| FollowUp { program, subcommand, home: home.to_owned() });
        }
    }

    pub fn start(record: &Path, files: &[PathBuf]) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "crash-recorder"]).arg(record).args(files);
        command.current_dir("/").env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        if let Some(FollowUp { program, subcommand, home }) = FOLLOW_UP.get() {
            command
                .env("program", program)
                .env("subcommand", subcommand)
                .env("ORCHESTRA_HOME", home);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        super::start_new_session(&mut command);
        command.spawn().map(Self)
    }
}

impl Drop for CrashRecorder {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
