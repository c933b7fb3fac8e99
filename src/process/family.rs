//! Finds and ends all the descendants of a command.
//!
//! A process group is not enough: `timeout`, job control and daemons all leave theirs. Where there
//! is a `/proc`, a process also belongs if it carries the marker, or shares a session with a member,
//! or is a member's child.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};

/// Between asking and killing.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// Only a process stuck in the kernel, or another user's, outlives a kill for so long.
const GIVE_UP: Duration = Duration::from_secs(10);

pub(super) struct Family {
    marker: String,
    group: Option<Pid>,
    /// Remembered, because the links to a parent break as the family dies.
    sessions: HashSet<i32>,
}

struct Process {
    id: i32,
    parent: i32,
    session: i32,
}

impl Family {
    pub fn new(marker: String, leader: Option<u32>) -> Self {
        let leader = leader.and_then(|id| i32::try_from(id).ok());
        Self {
            marker,
            group: leader.and_then(Pid::from_raw),
            sessions: leader.into_iter().collect(),
        }
    }

    /// Asks them to stop, kills those that have not after `grace`, and waits until all are gone.
    pub async fn end(&mut self, grace: Duration) -> io::Result<()> {
        let (began, mut asked) = (Instant::now(), false);
        while let Some(members) = self.living() {
            let waited = began.elapsed();
            if waited > grace + GIVE_UP {
                let ids: Vec<_> =
                    members.iter().map(|id| id.as_raw_nonzero().to_string()).collect();
                return Err(io::Error::other(format!("cannot end process {}", ids.join(", "))));
            }
            if waited >= grace {
                self.signal(&members, Signal::KILL);
            } else if !std::mem::replace(&mut asked, true) {
                self.signal(&members, Signal::TERM);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    fn signal(&self, members: &[Pid], signal: Signal) {
        // An error means that it is gone already, or else the caller's deadline reports it.
        if let Some(group) = self.group {
            let _ = kill_process_group(group, signal);
        }
        for &member in members {
            let _ = kill_process(member, signal);
        }
    }

    /// `None` once all are gone.
    fn living(&mut self) -> Option<Vec<Pid>> {
        let mut others = processes();
        if others.is_empty() {
            return self
                .group
                .filter(|&group| test_kill_process_group(group).is_ok())
                .map(|group| vec![group]);
        }
        // Never our own session, even if this process was started by one of the family. In a
        // container its leader may be outside, and its number 0, which `rustix::getsid` cannot hold.
        let ours = others.iter().find(|it| u32::try_from(it.id) == Ok(std::process::id()));
        let own = ours.map_or(0, |process| process.session);
        others.retain(|process| process.session != own && process.session != 0);
        self.sessions
            .extend(others.iter().filter(|it| carries(it.id, &self.marker)).map(|it| it.session));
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

/// Every process but the dead that wait to be reaped.
fn processes() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The name before these fields is in parentheses, and may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().take(4).collect();
        let [state, parent, _group, session] = fields[..] else { return None };
        let process = Process { id, parent: parent.parse().ok()?, session: session.parse().ok()? };
        (!["Z", "X"].contains(&state)).then_some(process)
    });
    processes.collect()
}

fn carries(id: i32, marker: &str) -> bool {
    std::fs::read(format!("/proc/{id}/environ")).is_ok_and(|environment| {
        environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(marker.as_bytes()))
    })
}
