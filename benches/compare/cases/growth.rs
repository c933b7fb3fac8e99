//! What ten times the work costs in time and disk.

use super::Part;
use crate::bench::Folder;
use crate::pipelines::{self, End, Fidelity, Pipeline};
use crate::report::{Report, Target, Unit};
use crate::{Result, rounds};

const MOST: Target = Target::AtMost(12.0);
const UNLIMITED: &str = "max_parallel=0";

type Generate = fn(&Folder, usize) -> Result<Pipeline>;

pub fn parts() -> Vec<Part> {
    let part = |name: &'static str, smallest: usize, tenfolds: u32, generate: Generate| {
        Part::new(&format!("growth/{name}"), move |folder, report| {
            let sizes = (0..=tenfolds).map(|it| folder.scaled(smallest) * 10usize.pow(it));
            grow(folder, report, name, &sizes.collect::<Vec<_>>(), generate)
        })
    };
    vec![
        part("chain-truncate", 1_000, 1, |at, n| {
            pipelines::chain(at, n, Fidelity::Truncate, End::Exit)
        }),
        part("chain-default", 1_000, 1, |at, n| {
            pipelines::chain(at, n, Fidelity::Default, End::Exit)
        }),
        part("loop-truncate", 1_000, 1, |at, n| {
            pipelines::scripted_cycle(at, n, Fidelity::Truncate)
        }),
        part("loop-default", 1_000, 1, |at, n| pipelines::scripted_cycle(at, n, Fidelity::Default)),
        part("branches-unlimited", 100, 2, |at, n| pipelines::scripted_branches(at, n, UNLIMITED)),
        part("branches-default", 100, 2, |at, n| pipelines::scripted_branches(at, n, "")),
        part("items-unlimited", 100, 2, |at, n| pipelines::items(at, n, UNLIMITED)),
        part("items-default", 100, 2, |at, n| pipelines::items(at, n, "")),
        part("turns", 100, 1, pipelines::turns),
        part("validate", 1_000, 1, |at, n| pipelines::validation(at, n.max(3))),
    ]
}

fn grow(
    folder: &Folder,
    report: &mut Report,
    name: &str,
    sizes: &[usize],
    generate: Generate,
) -> Result<()> {
    let mut contenders = Vec::new();
    for &size in sizes {
        let inner = folder.inner(&size.to_string())?;
        contenders.push((generate(&inner, size)?, inner));
    }
    let medians = rounds::interleaved(folder.rounds(rounds::FEW), || {
        contenders.iter().map(|(pipeline, inner)| pipeline.run(inner)).collect()
    })?;
    for (sizes, pair) in sizes.windows(2).zip(medians.windows(2)) {
        let mut judge = |unit: Unit, small: f64, large: f64| {
            let (from, to) = (unit.show(small), unit.show(large));
            let figure = format!("{name}, {} → {}: {from} → {to}", sizes[0], sizes[1]);
            report.judge(&figure, large / small, Unit::Times, MOST);
        };
        judge(Unit::Seconds, pair[0].seconds, pair[1].seconds);
        // Validation stores nothing.
        if pair[0].disk > 0.0 {
            judge(Unit::Bytes, pair[0].disk, pair[1].disk);
        }
    }
    Ok(())
}
