//! Ends a run's commands when Orchestra dies without the chance to, as under `kill -9`.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

/// Waits for the end of a pipe that only Orchestra writes to, then kills each command's group, the
/// rest of its session, and whatever carries the marker. In `sh`, so that it needs no second
/// program of ours and shares no name with the process that is being killed. Each group is a
/// variable, because taking one out of a long string is very slow.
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
        super::in_own_session(&mut command);
        command.spawn().map(Self)
    }

    pub fn watch(&mut self, group: u32) {
        self.tell(&format!("watch {group}\n"));
    }

    /// Once its leader is gone, a group's number may be given to a stranger.
    pub fn forget(&mut self, group: u32) {
        self.tell(&format!("forget {group}\n"));
    }

    pub fn release(mut self) {
        self.tell("release\n");
        let _ = self.0.wait();
    }

    /// If the watchdog itself was killed, `resume` still ends what a crash leaves.
    fn tell(&mut self, line: &str) {
        if let Some(pipe) = &mut self.0.stdin {
            let _ = pipe.write_all(line.as_bytes());
        }
    }
}
