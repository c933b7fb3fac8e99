//! Kills the real binary at random moments, by SIGKILL or SIGHUP, and resumes it until the run is done.
//!
//! `ORCHESTRA_KILLS` is how many kills to make. `ORCHESTRA_SEED` repeats the choices of an earlier
//! test, though the machine's timing decides what each kill meets.
#![cfg(target_os = "linux")]

mod evidence;
mod result;
mod workload;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::provider::{APIS, Api};
use crate::support::{Ran, Running};
use evidence::Evidence;
use workload::{Place, Workload};

/// After so many, a run is left to finish.
const MOST_KILLS_OF_A_RUN: usize = 40;

#[test]
fn a_run_that_is_killed_at_random_loses_nothing_repeats_nothing_and_ends_the_same() {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let wanted = setting("ORCHESTRA_KILLS").unwrap_or(30) as usize;
    let seed = setting("ORCHESTRA_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("ORCHESTRA_SEED={seed}");

    let (mut random, mut totals) = (Rng::with_seed(seed), Totals::default());
    let references = [Place::Worktree, Place::Here].map(Reference::of);
    for reference in references.iter().cycle() {
        if totals.kills() >= wanted && totals.runs >= references.len() {
            break;
        }
        let api = random.choice(APIS).unwrap();
        println!("run {}: {:?}, {api:?}", totals.runs + 1, reference.place);
        disturb(reference, api, random.fork(), &mut totals);
    }
    println!("{} kills in {} runs: {:?}", totals.kills(), totals.runs, totals.by_command);
    println!("  by signal: {:?}; {} with the store busy", totals.by_signal, totals.stalled);
    println!("  by the last turn recorded: {:?}", totals.by_last_turn);
    println!("  {} commands and requests were under way, and ran again", totals.begun_again);
}

#[derive(Default)]
struct Totals {
    runs: usize,
    by_command: BTreeMap<&'static str, usize>,
    by_signal: BTreeMap<&'static str, usize>,
    stalled: usize,
    by_last_turn: BTreeMap<String, usize>,
    begun_again: usize,
}

impl Totals {
    fn kills(&self) -> usize {
        self.by_command.values().sum()
    }
}

/// A run that nothing disturbed. Its times scale the moments to the machine.
struct Reference {
    place: Place,
    result: BTreeMap<String, Value>,
    start_up: Duration,
    length: Duration,
}

impl Reference {
    fn of(place: Place) -> Self {
        let (workload, began) = (Workload::new(place, Api::Chat), Instant::now());
        let running = workload.start("run", 0);
        while workload.begun().is_empty() && running.process().is_alive() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let start_up = began.elapsed();
        running.finish().exits(3);
        let ran = workload.start("answer", 1).finish();
        let (length, log) = (began.elapsed(), workload.log());
        let mut evidence = Evidence::default();
        evidence.check(&workload.begun(), &log);
        assert_eq!((workload.begun().len(), evidence.begun_again()), (workload::PIECES, 0));
        let result = result::of(&workload, ran.succeeds(), &log);
        Self { place, result, start_up, length }
    }

    /// One in four falls before a process has begun any work.
    fn moment(&self, random: &mut Rng) -> Duration {
        let span = if random.u8(..4) == 0 { self.start_up } else { self.length / 5 };
        span.mul_f64(random.f64())
    }
}

fn disturb(reference: &Reference, api: Api, mut random: Rng, totals: &mut Totals) {
    let workload = Workload::new(reference.place, api);
    let (mut evidence, mut log, mut kills) = (Evidence::default(), Vec::new(), 0);
    for life in 0.. {
        let command = next_command(&log);
        let running = workload.start(command, life);
        let kill = Kill::random(reference, &mut random);
        let ran = if kills < MOST_KILLS_OF_A_RUN {
            kill.send(running, &workload, life)
        } else {
            running.finish()
        };
        // Otherwise the next process starts while the watchdog may still be at work.
        if random.bool() {
            workload.leaves_no_process();
        }
        log = workload.log();
        let last = log.last().map_or("none", |turn| turn["type"].as_str().unwrap());
        println!("  {command}, {kill}: exit {:?} at turn {}, {last}", ran.code, log.len());
        evidence.check(&workload.begun(), &log);
        match ran.code {
            // A process that had already ended has an exit code, and does not count.
            None => {
                kills += 1;
                *totals.by_command.entry(command).or_default() += 1;
                *totals.by_signal.entry(kill.signal_name).or_default() += 1;
                totals.stalled += usize::from(kill.stall.is_some());
                *totals.by_last_turn.entry(last.to_owned()).or_default() += 1;
            }
            Some(3) => assert_ne!(command, "answer", "it asked again: {}", ran.stderr),
            Some(_) => {
                ran.succeeds();
                workload.leaves_no_process();
                result::compare(&result::of(&workload, &ran, &log), &reference.result);
                break;
            }
        }
    }
    totals.runs += 1;
    totals.begun_again += evidence.begun_again();
}

/// What a user would do next.
fn next_command(log: &[Value]) -> &'static str {
    match log.last() {
        None => "run",
        Some(turn) if turn["status"] == "paused" => "answer",
        Some(_) => "resume",
    }
}

struct Kill {
    signal: Signal,
    signal_name: &'static str,
    /// From the start of the process.
    moment: Duration,
    /// Whether it then waits for git to begin a new worktree. A random moment seldom meets that.
    waits_for_a_worktree: bool,
    /// For how long the store is then kept busy, as on a slow disk, before the signal. Work that
    /// does not wait for its record gets ahead of it meanwhile.
    stall: Option<Duration>,
}

impl Kill {
    fn random(reference: &Reference, random: &mut Rng) -> Self {
        let (signal, signal_name) =
            if random.bool() { (Signal::KILL, "SIGKILL") } else { (Signal::HUP, "SIGHUP") };
        let waits_for_a_worktree = reference.place == Place::Worktree && random.u8(..4) == 0;
        // Start-up includes making a worktree, so a stall can outlast the making of a branch's.
        let stall = if waits_for_a_worktree {
            Some(reference.start_up.mul_f64(3.0 * random.f64()))
        } else {
            random.bool().then(|| reference.start_up.mul_f64(random.f64()))
        };
        Self { signal, signal_name, moment: reference.moment(random), waits_for_a_worktree, stall }
    }

    fn send(&self, running: Running, workload: &Workload, life: usize) -> Ran {
        let deadline = Instant::now() + self.moment;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            if !running.process().is_alive() {
                return running.finish();
            }
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        if self.waits_for_a_worktree {
            let known = workload.worktrees();
            while workload.worktrees().is_subset(&known) && running.process().is_alive() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let _busy = self.stall.and_then(|stall| {
            let busy = workload.project.block_store_writes()?;
            std::thread::sleep(stall);
            Some(busy)
        });
        workload.doom(life);
        running.end_with(self.signal)
    }
}

impl fmt::Display for Kill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:.1?}, stall {:.1?}", self.signal_name, self.moment, self.stall)
    }
}
