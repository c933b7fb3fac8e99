//! Finds and stops all the descendants of a command.
//!
//! A process group is not enough: `timeout`, job control and daemons all leave theirs. On systems
//! with `/proc`, a process is also a member if it has the marker variable, shares a session with a
//! member, or is a member's child.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};

/// The default time between SIGTERM and SIGKILL.
pub(super) const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How long to wait after SIGKILL. Only a process that is stuck in the kernel, or that belongs to
/// another user, survives this long.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct ProcessTree {
    marker: String,
    group: Option<Pid>,
    /// The members' sessions. They are remembered, because parent links break as processes exit.
    sessions: HashSet<i32>,
}

struct Process {
    id: i32,
    parent: i32,
    session: i32,
}

impl ProcessTree {
    pub fn new(marker: String, leader: Option<u32>) -> Self {
        let leader = leader.and_then(|id| i32::try_from(id).ok());
        Self {
            marker,
            group: leader.and_then(Pid::from_raw),
            sessions: leader.into_iter().collect(),
        }
    }

    /// Sends SIGTERM, then SIGKILL after `grace`, and waits until every member is gone.
    pub async fn end(&mut self, grace: Duration) -> io::Result<()> {
        let (started_at, mut sent_sigterm) = (Instant::now(), false);
        // The timeout starts at the first SIGKILL, because Orchestra may be suspended before it
        // sends one.
        let mut killed_at: Option<Instant> = None;
        while let Some(members) = self.living_members() {
            if killed_at.is_some_and(|it| it.elapsed() > KILL_TIMEOUT) {
                let ids: Vec<_> =
                    members.iter().map(|id| id.as_raw_nonzero().to_string()).collect();
                return Err(io::Error::other(format!("cannot end process {}", ids.join(", "))));
            }
            if started_at.elapsed() >= grace {
                self.signal(&members, Signal::KILL);
                killed_at.get_or_insert_with(Instant::now);
            } else if !std::mem::replace(&mut sent_sigterm, true) {
                self.signal(&members, Signal::TERM);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    fn signal(&self, members: &[Pid], signal: Signal) {
        // Errors are ignored: either the process is gone, or the caller's timeout reports it.
        if let Some(group) = self.group {
            let _ = kill_process_group(group, signal);
        }
        for &member in members {
            let _ = kill_process(member, signal);
        }
    }

    /// Returns the members that are still alive, or `None` if there are none.
    fn living_members(&mut self) -> Option<Vec<Pid>> {
        let mut others = processes();
        if others.is_empty() {
            return self
                .group
                .filter(|&group| test_kill_process_group(group).is_ok())
                .map(|group| vec![group]);
        }
        // Exclude Orchestra's own session, even if a member started Orchestra. The id comes from
        // `/proc`, because in a container it may be 0, which `rustix::getsid` cannot return.
        let ours = others.iter().find(|it| u32::try_from(it.id) == Ok(std::process::id()));
        let own = ours.map_or(0, |process| process.session);
        // A command that has only just started may not have left Orchestra's session yet.
        let leader = self.group.map(|it| it.as_raw_nonzero().get());
        others.retain(|it| Some(it.id) == leader || (it.session != own && it.session != 0));
        self.sessions.extend(
            others.iter().filter(|it| has_marker(it.id, &self.marker)).map(|it| it.session),
        );
        let mut members = HashSet::new();
        loop {
            let belongs = |it: &mut Process| {
                self.sessions.contains(&it.session) || members.contains(&it.parent)
            };
            let found: Vec<_> = others.extract_if(.., belongs).collect();
            if found.is_empty() {
                return (!members.is_empty())
                    .then(|| members.into_iter().filter_map(Pid::from_raw).collect());
            }
            self.sessions.extend(found.iter().map(|process| process.session));
            members.extend(found.iter().map(|process| process.id));
        }
    }
}

/// Lists every process except zombies. The list is empty if there is no `/proc`.
fn processes() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The program's name precedes these fields. It is in parentheses, and may contain any
        // character.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().take(4).collect();
        let [state, parent, _group, session] = fields[..] else { return None };
        let process = Process { id, parent: parent.parse().ok()?, session: session.parse().ok()? };
        (!["Z", "X"].contains(&state)).then_some(process)
    });
    processes.collect()
}

fn has_marker(id: i32, marker: &str) -> bool {
    std::fs::read(format!("/proc/{id}/environ")).is_ok_and(|environment| {
        environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(marker.as_bytes()))
    })
}
