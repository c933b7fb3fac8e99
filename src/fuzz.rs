//! A seeded mutational fuzzer, for the tests that are named `fuzz_*`.
//!
//! `ORCHESTRA_FUZZ` sets the rounds of each target, and `ORCHESTRA_SEED` the seed.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const MAX_INPUT_BYTES: usize = 16 * 1024;
const MAX_CORPUS_INPUTS: usize = 200;
/// The same stack size as the program's. In a debug build, Jinja's parser needs more than a test's
/// 2 MiB to reach its own limit.
const STACK_BYTES: usize = 8 << 20;

/// Tokens that are hard for any parser: characters of each width, characters whose length changes
/// with case, and numbers at the limits of their types.
const AWKWARD: &str = "é¦İ¦ẞ¦日¦𝄞¦\u{A0}¦\u{FEFF}¦\u{2028}¦\u{FDD1}¦\n¦\r¦\t¦ ¦\\¦\"¦'¦{¦}¦[¦]¦(¦)¦,¦:¦.¦\
    0¦-1¦1.5¦1e999¦NaN¦4294967296¦18446744073709551615";

/// Tokens for any target that reads JSON.
pub(crate) const JSON: &str = r#"null¦true¦""¦[]¦{}¦[null]¦[{}]¦"\u0000"¦"\ud800"¦1¦2¦1e308"#;

pub(crate) struct Target<'a> {
    pub seeds: &'a [&'a str],
    /// Lists of the format's own tokens, with `¦` between them.
    pub tokens: &'a [&'a str],
    /// The default number of rounds, which `ORCHESTRA_FUZZ` overrides.
    pub rounds: u64,
}

impl Target<'_> {
    /// `check` panics on a bug, and returns whether the parser accepted the input. Some accepted
    /// inputs are mutated further, so that changes accumulate in input that is still well formed.
    pub fn run(&self, check: impl Fn(&[u8]) -> bool + Send) {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        std::thread::scope(|scope| _ = thread.spawn_scoped(scope, || self.rounds(check)).unwrap());
    }

    fn rounds(&self, check: impl Fn(&[u8]) -> bool) {
        let setting =
            |name: &str| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
        let rounds = setting("ORCHESTRA_FUZZ").unwrap_or(self.rounds);
        let seed = setting("ORCHESTRA_SEED").unwrap_or(1);
        let tokens = self.tokens.iter().chain([&AWKWARD]).flat_map(|list| list.split('¦'));
        let mut mutator = Mutator { rng: Rng::with_seed(seed), tokens: tokens.collect() };
        let mut corpus: Vec<Vec<u8>> = self.seeds.iter().map(|&it| it.into()).collect();
        let mut accepted = 0;
        for round in 0..rounds {
            let among = if mutator.rng.bool() { self.seeds.len() } else { corpus.len() };
            let mut input = corpus[mutator.rng.usize(..among)].clone();
            for _ in 0..1 << mutator.rng.u8(..3) {
                let other = &corpus[mutator.rng.usize(..corpus.len())];
                mutator.mutate(&mut input, other);
            }
            let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| check(&input))) else {
                panic!("seed {seed}, round {round}, input:\nb\"{}\"", input.escape_ascii());
            };
            accepted += u64::from(is_accepted);
            if is_accepted && corpus.len() < self.seeds.len() + MAX_CORPUS_INPUTS {
                corpus.push(input);
            } else if is_accepted {
                corpus[self.seeds.len() + mutator.rng.usize(..MAX_CORPUS_INPUTS)] = input;
            }
        }
        println!("seed {seed}: {rounds} rounds, {accepted} inputs taken");
        assert!(rounds < 100 || accepted > 0, "no input got past the reader's first check");
    }

    pub fn run_on_text(&self, check: impl Fn(&str) -> bool + Sync) {
        self.run(|bytes| check(&String::from_utf8_lossy(bytes)));
    }
}

struct Mutator<'a> {
    rng: Rng,
    tokens: Vec<&'a str>,
}

impl Mutator<'_> {
    fn mutate(&mut self, input: &mut Vec<u8>, other: &[u8]) {
        let token = self.tokens[self.rng.usize(..self.tokens.len())].as_bytes();
        let place = self.part(input);
        let before = place.start..place.start;
        let (place, new) = match self.rng.u8(..16) {
            0 => (place.start..input.len(), Vec::new()),
            1 => (before, vec![self.rng.u8(1..)]),
            2 => (before, token.repeat(self.rng.usize(2..200))),
            3 => (before, input[place].to_vec()),
            4 | 5 => (place, Vec::new()),
            6 => (before, other[self.part(other)].to_vec()),
            7 | 8 => (place, other[self.part(other)].to_vec()),
            9..12 => (before, token.to_vec()),
            _ => (place, token.to_vec()),
        };
        input.splice(place, new);
        input.truncate(MAX_INPUT_BYTES);
    }

    /// Picks a random range: a few bytes, a word, a value or a line.
    fn part(&mut self, input: &[u8]) -> Range<usize> {
        let at = self.rng.usize(..=input.len());
        let is_edge: fn(&u8) -> bool = match self.rng.u8(..4) {
            0 => return at..input.len().min(at + self.rng.usize(..8)),
            1 => |byte| !byte.is_ascii_alphanumeric() && *byte != b'_',
            2 => |byte| b":=,;[]{}\n".contains(byte),
            _ => |byte| *byte == b'\n',
        };
        let start = input[..at].iter().rposition(is_edge).map_or(0, |edge| edge + 1);
        start..input[at..].iter().position(is_edge).map_or(input.len(), |edge| at + edge)
    }
}
