//! The cost of a snapshot of a one-file change in a large repository, beside `git status` there.
//!
//! `cargo bench --bench snapshots`. Exits with 1 if the target is missed.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use serde_json::Value;

const FOLDERS: usize = 400;
const FILES_IN_EACH: usize = 50;
const STEPS: usize = 41;
const MOST_TIMES_STATUS: f64 = 2.0;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<ExitCode> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let repository = scratch.path().join("repository");
    write_repository(&repository)?;
    let run = |program: &str, cwd: &Path, arguments: &str| -> Result<String> {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(cwd).env_clear();
        command
            .env("PATH", std::env::var("PATH")?)
            .env("ORCHESTRA_HOME", scratch.path().join("home"));
        let output = command.output()?;
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout)?),
            false => Err(String::from_utf8(output.stderr)?.into()),
        }
    };
    for words in [
        "init -q",
        "add -A",
        "-c user.name=B -c user.email=b@localhost -c gc.auto=0 commit -qm Start",
        "gc -q",
    ] {
        run("git", &repository, words)?;
    }

    let orchestra = |arguments: &str| run(env!("CARGO_BIN_EXE_orchestra"), &repository, arguments);
    fs::write(scratch.path().join("off.yaml"), "workspace: {snapshots: false}")?;
    let command = "run p.dot --script s.yaml --json";
    orchestra(&format!("{command} --config ../off.yaml"))?;
    let (plain, _) = steps_in(&orchestra("log last --json")?)?;

    println!("| Workspace | Files | `git status` | A snapshot | Ratio |\n|---|---|---|---|---|");
    let mut is_met = true;
    for (name, workspace) in [("The current folder", "here"), ("A worktree", "worktree")] {
        let report = orchestra(&format!("{command} --workspace {workspace}"))?;
        let report: Value = serde_json::from_str(&report)?;
        let (with_snapshots, snapshots) = steps_in(&orchestra("log last --json")?)?;
        if snapshots < STEPS {
            return Err(format!("only {snapshots} snapshots were taken").into());
        }
        let folder = report["workspace"]["path"].as_str().map_or(&*repository, Path::new);
        let statuses = (0..STEPS).map(|step| {
            fs::write(folder.join("d0/e0/f0.txt"), step.to_string())?;
            let began = Instant::now();
            run("git", folder, "status").map(|_| began.elapsed())
        });
        let status = median(statuses.collect::<Result<_>>()?);

        let snapshot = with_snapshots.saturating_sub(plain);
        let ratio = snapshot.as_secs_f64() / status.as_secs_f64();
        println!(
            "| {name} | {} | {} ms | {} ms | {ratio:.2} |",
            FOLDERS * FILES_IN_EACH,
            status.as_millis(),
            snapshot.as_millis()
        );
        is_met &= ratio <= MOST_TIMES_STATUS;
    }
    if is_met {
        return Ok(ExitCode::SUCCESS);
    }
    println!("MISSED: at most {MOST_TIMES_STATUS} times `git status`.");
    Ok(ExitCode::FAILURE)
}

fn write_repository(root: &Path) -> Result<()> {
    for number in 0..FOLDERS {
        let folder = root.join(format!("d{}/e{number}", number / 20));
        fs::create_dir_all(&folder)?;
        for file in 0..FILES_IN_EACH {
            fs::write(
                folder.join(format!("f{file}.txt")),
                format!("{number} {file}\n").repeat(100),
            )?;
        }
    }
    let edit = "[shape=parallelogram, script=\"echo more >> d0/e0/f0.txt\"]";
    let steps: Vec<_> = (0..STEPS).map(|step| format!("s{step}")).collect();
    let dot = format!(
        "digraph {{ start [shape=Mdiamond]; exit [shape=Msquare]; agent [prompt=Go]; node {edit}; {}; start -> agent -> {} -> exit }}",
        steps.join("; "),
        steps.join(" -> ")
    );
    // Only a pipeline with an agent that can write takes snapshots in the current folder.
    fs::write(root.join("s.yaml"), "nodes: {agent: Done.}")?;
    Ok(fs::write(root.join("p.dot"), dot)?)
}

/// The median time from one command step's start to the next's, and the number of snapshots.
fn steps_in(log: &str) -> Result<(Duration, usize)> {
    let turns: Vec<Value> =
        log.lines().map(serde_json::from_str).collect::<std::result::Result<_, _>>()?;
    let starts =
        turns.iter().filter(|turn| turn["type"] == "step_started" && turn["handler"] == "tool");
    let times = starts
        .map(|turn| Ok(turn["time"].as_str().unwrap_or_default().parse::<jiff::Timestamp>()?));
    let times: Vec<_> = times.collect::<Result<_>>()?;
    let gaps =
        times.windows(2).map(|pair| Ok(Duration::try_from(pair[1].duration_since(pair[0]))?));
    Ok((
        median(gaps.collect::<Result<_>>()?),
        turns.iter().filter(|turn| turn["type"] == "snapshot").count(),
    ))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}
