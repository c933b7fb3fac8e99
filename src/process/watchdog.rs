//! Kills a run's commands if Orchestra dies without stopping them, as under `kill -9`.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

/// The watchdog's script. It waits until a pipe from Orchestra closes, and then kills each
/// command's process group, the rest of its session, and every process that has the marker
/// variable.
///
/// A shell script needs no second binary, and does not share a name with the process that is being
/// killed. Each group is its own variable, because removing one from a long string is very slow.
const SCRIPT: &str = r#"
while read -r verb id; do
  case $verb in
    watch) eval "group_$id=" ;;
    forget) unset "group_$id" ;;
    release) exit ;;
  esac
done
groups=" $(set | while IFS== read -r name _; do
  case $name in (group_*) printf '%s ' "${name#group_}" ;; esac
done)"
marker=$1
victims=
for id in $groups; do victims="$victims -$id"; done
for file in /proc/[0-9]*/stat; do
  read -r stat < "$file" || continue
  set -- ${stat##*) }
  case $groups in *" $4 "*) victims="$victims ${stat%% *}" ;; esac
done
kill -s KILL -- $victims
for round in 1 2 3; do
  for file in $(grep -lsF "$marker" /proc/[0-9]*/environ); do
    id=${file#/proc/}
    kill -s KILL "${id%/environ}"
  done
done
"#;

pub(super) struct Watchdog(Child);

impl Watchdog {
    pub fn start(marker: &str) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "watchdog", marker]).current_dir("/").env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        super::start_new_session(&mut command);
        command.spawn().map(Self)
    }

    pub fn watch(&mut self, group: u32) {
        self.send(&format!("watch {group}\n"));
    }

    /// Stops watching a group. After its leader exits, an unrelated process may get the same id.
    pub fn forget(&mut self, group: u32) {
        self.send(&format!("forget {group}\n"));
    }

    pub fn release(mut self) {
        self.send("release\n");
        let _ = self.0.wait();
    }

    /// A write error is ignored: if the watchdog was killed, `resume` still stops what a crash
    /// leaves.
    fn send(&mut self, line: &str) {
        if let Some(pipe) = &mut self.0.stdin {
            let _ = pipe.write_all(line.as_bytes());
        }
    }
}
