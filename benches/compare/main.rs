//! Orchestra beside LangGraph and the bare disk or OS, each as a whole process.
//!
//! `cargo bench --bench compare [-- NAME...]`, where a name is a case, or the start of one of its
//! parts, as in `growth/loop`. Exits with 1 if a target is missed, and with 2 if a run goes wrong.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `ROUNDS` | How many rounds a median is taken of; by default 5, or 3 for long runs |
//! | `SCALE` | Divides every size, to check the benchmark itself |
//! | `ORCHESTRA_BIN` | Another binary to measure |
//! | `KEEP` | A folder in which the pipelines and homes are left |
//! | `PEER=no` | Leaves LangGraph out |

mod bench;
mod cases;
mod disk;
mod floor;
mod peer;
mod pipelines;
mod process;
mod provider;
mod report;
mod rounds;

use std::process::ExitCode;

use bench::Bench;
use report::Report;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let result = match arguments.as_slice() {
        [flag, work, count] if flag == floor::FLAG => {
            floor::work(work, count).map(|()| ExitCode::SUCCESS)
        }
        names => compare(names),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}

fn compare(names: &[String]) -> Result<ExitCode> {
    let parts = cases::named(names)?;
    let bench = Bench::from_environment()?;
    let mut report = Report::default();
    println!("{}", bench.describe()?);
    for part in parts {
        report.begin(part.case());
        if let Err(error) = bench.folder(&part.name).and_then(|it| (part.run)(&it, &mut report)) {
            report.failure(&part.name, &*error);
        }
    }
    Ok(report.finish(bench.peer_version()))
}
