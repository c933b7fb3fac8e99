//! Medians of several rounds.

use crate::Result;
use crate::process::Sample;

pub const USUAL: usize = 5;
pub const FEW: usize = 3;

pub fn median(rounds: usize, mut measure: impl FnMut() -> Result<Sample>) -> Result<Sample> {
    Ok(interleaved(rounds, || Ok(vec![measure()?]))?[0])
}

/// The median of each contender. A round measures them all in turn, since a disk's speed drifts.
pub fn interleaved(
    rounds: usize,
    mut round: impl FnMut() -> Result<Vec<Sample>>,
) -> Result<Vec<Sample>> {
    let rounds = (0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    let of_contender = |index: usize| {
        let middle = |figure: fn(&Sample) -> f64| {
            let mut values: Vec<f64> = rounds.iter().map(|round| figure(&round[index])).collect();
            values.sort_by(f64::total_cmp);
            values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
        };
        Sample {
            seconds: middle(|it| it.seconds),
            memory: middle(|it| it.memory),
            store: middle(|it| it.store),
            disk: middle(|it| it.disk),
        }
    };
    Ok((0..rounds[0].len()).map(of_contender).collect())
}
