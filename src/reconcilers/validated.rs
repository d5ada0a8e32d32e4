//! Answers that carry an ETag, kept so that the next request can be conditional.
//!
//! `Last-Modified` is not used: it counts whole seconds, so it would hide a second change within one.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use http::HeaderValue;

/// For each source or hook. Beyond it the oldest answers go, and are fetched whole the next time.
const MAX_BYTES: usize = 16 << 20;
/// What an entry costs besides its text.
const ENTRY_BYTES: usize = 256;

#[derive(Clone)]
pub(super) struct Answer<F> {
    pub(super) etag: HeaderValue,
    /// How to read the body, where that varies.
    pub(super) format: F,
    pub(super) body: Bytes,
}

#[derive(Default)]
pub(super) struct Validated<F> {
    answers: HashMap<String, Answer<F>>,
    oldest_first: VecDeque<String>,
    bytes: usize,
}

impl<F: Clone> Validated<F> {
    pub(super) fn get(&self, key: &str) -> Option<Answer<F>> {
        self.answers.get(key).cloned()
    }

    pub(super) fn put(&mut self, key: &str, answer: Answer<F>) {
        self.bytes += size(key, &answer);
        match self.answers.insert(key.to_owned(), answer) {
            Some(replaced) => self.bytes -= size(key, &replaced),
            None => self.oldest_first.push_back(key.to_owned()),
        }
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.answers.remove(&oldest).map_or(0, |answer| size(&oldest, &answer));
        }
    }
}

fn size<F>(key: &str, answer: &Answer<F>) -> usize {
    ENTRY_BYTES + 2 * key.len() + answer.etag.len() + answer.body.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_answers_go_when_the_limit_is_reached() {
        let url = |n: usize| format!("http://flags/{n}");
        let answer =
            Answer { etag: HeaderValue::from_static("1"), format: (), body: vec![0; 1 << 20].into() };
        let mut validated = Validated::default();
        for n in (0..20).chain([19; 20]) {
            validated.put(&url(n), answer.clone());
        }
        let kept: Vec<_> = (0..20).filter(|n| validated.get(&url(*n)).is_some()).collect();
        assert_eq!(kept, (5..20).collect::<Vec<_>>());
    }
}
