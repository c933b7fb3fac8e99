//! Time and disk for long runs of scripted steps, beside the cost of syncing the same bytes.
//!
//! `cargo bench --bench steps`. Exits with 1 if a target is missed.

use std::error::Error;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

const SIZES: [usize; 2] = [1_000, 10_000];
const REPLY_BYTES: usize = 2048;
const ROUNDS: usize = 5;
const MOST_PER_STEP: Duration = Duration::from_millis(1);
/// For ten times the steps.
const MOST_GROWTH: f64 = 12.0;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Measured {
    time: Duration,
    floor: Duration,
    store: u64,
    folder: u64,
}

fn main() -> Result<ExitCode> {
    // Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    println!("| Steps | Whole process | A step | Append and sync alone | Store | Run folder |");
    println!("|---|---|---|---|---|---|");
    let mut results = Vec::new();
    for steps in SIZES {
        let result = measure(&scratch.path().join(steps.to_string()), steps)?;
        let megabytes = |bytes: u64| bytes as f64 / 1e6;
        println!(
            "| {steps} | {:.2} s | {:.2} ms | {:.2} s | {:.1} MB | {:.1} MB |",
            result.time.as_secs_f64(),
            result.time.as_secs_f64() * 1e3 / steps as f64,
            result.floor.as_secs_f64(),
            megabytes(result.store),
            megabytes(result.folder),
        );
        results.push(result);
    }
    let (small, large) = (&results[0], &results[1]);
    let time = large.time.as_secs_f64() / small.time.as_secs_f64();
    let disk = (large.store + large.folder) as f64 / (small.store + small.folder) as f64;
    println!("\nTen times the steps: {time:.1} times the time, {disk:.1} times the disk.");
    let is_quick =
        results.iter().zip(SIZES).all(|(it, steps)| it.time < MOST_PER_STEP * steps as u32);
    if is_quick && time <= MOST_GROWTH && disk <= MOST_GROWTH {
        return Ok(ExitCode::SUCCESS);
    }
    println!(
        "MISSED: under {MOST_PER_STEP:?} a step, and at most {MOST_GROWTH} times the time and disk."
    );
    Ok(ExitCode::FAILURE)
}

/// The median of several rounds, each with a new home.
fn measure(folder: &Path, steps: usize) -> Result<Measured> {
    fs::create_dir(folder)?;
    write_chain(folder, steps)?;
    let (mut times, mut floors, mut sizes) = (Vec::new(), Vec::new(), (0, 0));
    for round in 0..ROUNDS {
        let home = folder.join(format!("home{round}"));
        // What the last round left for the kernel to write is not this round's work.
        Command::new("sync").status()?;
        floors.push(append_and_sync(&folder.join(format!("floor{round}")), steps)?);
        let began = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_orchestra"))
            .args(["run", "chain.dot", "--script", "script.yaml"])
            .current_dir(folder)
            .env_clear()
            .env("ORCHESTRA_HOME", &home)
            .stderr(File::create(folder.join("progress"))?)
            .output()?;
        times.push(began.elapsed());
        if !output.status.success()
            || output.stdout.trim_ascii() != reply(steps - 1).trim().as_bytes()
        {
            return Err(fs::read_to_string(folder.join("progress"))?.into());
        }
        let in_runs = bytes_in(&home.join("runs"))?;
        sizes = (bytes_in(&home)? - in_runs, in_runs);
    }
    times.sort();
    floors.sort();
    Ok(Measured {
        time: times[ROUNDS / 2],
        floor: floors[ROUNDS / 2],
        store: sizes.0,
        folder: sizes.1,
    })
}

fn write_chain(folder: &Path, steps: usize) -> Result<()> {
    let mut dot =
        "digraph { default_fidelity=truncate; start [shape=Mdiamond]; exit [shape=Msquare]\n"
            .to_owned();
    let (mut script, mut previous) = ("nodes:\n".to_owned(), "start".to_owned());
    for step in 0..steps {
        writeln!(dot, "s{step} [prompt=\"Write part {step}.\"]; {previous} -> s{step}")?;
        writeln!(script, "  s{step}: \"{}\"", reply(step))?;
        previous = format!("s{step}");
    }
    fs::write(folder.join("chain.dot"), format!("{dot}{previous} -> exit }}"))?;
    Ok(fs::write(folder.join("script.yaml"), script)?)
}

/// Random words, so that no two replies share a blob and compression gains little.
fn reply(step: usize) -> String {
    let mut random = fastrand::Rng::with_seed(step as u64);
    (0..REPLY_BYTES).map(|_| if random.u8(..6) == 0 { ' ' } else { random.lowercase() }).collect()
}

fn append_and_sync(path: &Path, steps: usize) -> Result<Duration> {
    let (mut file, began) = (File::create(path)?, Instant::now());
    for _ in 0..steps {
        file.write_all(&[b'x'; REPLY_BYTES])?;
        file.sync_all()?;
    }
    Ok(began.elapsed())
}

fn bytes_in(path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    path.read_dir()?.map(|entry| bytes_in(&entry?.path())).sum()
}
