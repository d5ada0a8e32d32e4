//! A seeded mutation fuzzer for the parsers. A module with private parsers has its own `fuzz.rs`.
//!
//! `DOORBELL_FUZZ_ROUNDS` sets the number of rounds for each parser, and `DOORBELL_FUZZ_SEED` the seed.

#[cfg(feature = "server")]
mod config;
mod ids;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Accepted inputs become samples, so that mutations pile up; this many are kept.
const MAX_SAMPLES: usize = 256;
const MAX_INPUT_BYTES: usize = 4096;

/// What troubles any parser. `|` separates words.
const COMMON_WORDS: &str = "\0|\t|\n|\r\n| |\"|'|\\|/|%|,|.|:|-|+|=|0|-1|1e999|9223372036854775807|\
    18446744073709551615|18446744073709551616|é|İ|😀|\u{a0}|\u{feff}|\u{2028}|\u{1b}";
pub const JSON_WORDS: &str = r#"{|}|[|]|{}|[]|""|null|true|-0.5E+1|\"|\\|\u0061|\ud800|"a":1,|,"a":[{}]"#;

pub struct Fuzzer {
    rounds: u64,
    samples: Vec<Vec<u8>>,
    words: Vec<&'static str>,
}

impl Fuzzer {
    /// Takes as many `rounds` as keep the test quick, and samples that the parser accepts.
    pub fn new(rounds: u64, samples: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let samples = samples.into_iter().map(|sample| sample.as_ref().to_vec()).collect();
        Self { rounds: setting("DOORBELL_FUZZ_ROUNDS", rounds), samples, words: Vec::new() }
            .words(COMMON_WORDS)
    }

    /// Adds pieces of the parser's grammar, separated by `|`.
    pub fn words(mut self, words: &'static str) -> Self {
        self.words.extend(words.split('|'));
        self
    }

    /// `check` asserts a property, and says whether the parser accepted the input.
    pub fn bytes(mut self, mut check: impl FnMut(&[u8]) -> bool) {
        let mut check = |input: &[u8]| {
            catch_unwind(AssertUnwindSafe(|| check(input)))
                .unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
        };
        for sample in &self.samples {
            assert!(check(sample), "the sample b\"{}\" is refused", sample.escape_ascii());
        }
        let mut rng = Rng::with_seed(setting("DOORBELL_FUZZ_SEED", 1));
        let (given, mut accepted) = (self.samples.len(), 0);
        for _ in 0..self.rounds {
            let among = if rng.bool() { given } else { self.samples.len() };
            let mut input = self.samples[rng.usize(..among)].clone();
            for _ in 0..1_u8 << rng.u8(..5).saturating_sub(2) {
                self.mutate(&mut input, &mut rng);
            }
            if check(&input) {
                accepted += 1;
                self.samples.push(input);
                if self.samples.len() > MAX_SAMPLES {
                    self.samples.swap_remove(rng.usize(given..MAX_SAMPLES));
                }
            }
        }
        println!("{accepted} of {} inputs were accepted", self.rounds);
        assert!(accepted > self.rounds / 200, "too few inputs were accepted to test the property");
    }

    /// As [`Self::bytes`], for a parser of text.
    pub fn text(self, mut check: impl FnMut(&str) -> bool) {
        self.bytes(|input| check(&String::from_utf8_lossy(input)));
    }

    fn mutate(&self, input: &mut Vec<u8>, rng: &mut Rng) {
        let place = stretch(input, rng);
        let word = self.words[rng.usize(..self.words.len())].as_bytes();
        let other = &self.samples[rng.usize(..self.samples.len())];
        let piece = &other[stretch(other, rng)];
        let (place, new) = match rng.u8(..16) {
            0..=3 => (place.start..place.start, word.to_vec()),
            4..=7 => (place, word.to_vec()),
            8 | 9 => (place, piece.to_vec()),
            10 => (place.start..place.start, piece.to_vec()),
            11 | 12 => (place, Vec::new()),
            13 => (place.clone(), input[place].repeat(1 << rng.u8(1..8))),
            14 => (place.start..input.len(), Vec::new()),
            _ => {
                let flipped = input.get(place.start).map(|byte| byte ^ (1 << rng.u8(..8)));
                (place.start..input.len().min(place.start + 1), flipped.into_iter().collect())
            }
        };
        input.splice(place, new);
        input.truncate(MAX_INPUT_BYTES);
    }
}

/// A few bytes or, as often, a whole word, quoted string or line: those are what a grammar can lose.
fn stretch(input: &[u8], rng: &mut Rng) -> std::ops::Range<usize> {
    let at = rng.usize(..=input.len());
    let around = |is_edge: fn(&u8) -> bool| {
        let start = input[..at].iter().rposition(is_edge).map_or(0, |edge| edge + 1);
        start..input[at..].iter().position(is_edge).map_or(input.len(), |edge| at + edge)
    };
    match rng.u8(..8) {
        0 | 1 => around(|byte| !byte.is_ascii_alphanumeric()),
        2 => around(|byte| b",:{}[]()\n".contains(byte)),
        3 => around(|byte| *byte == b'\n'),
        _ => at..input.len().min(at + rng.usize(..8)),
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}
