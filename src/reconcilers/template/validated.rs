//! Answers that carry an ETag, kept so that the next request can be conditional.
//!
//! `Last-Modified` is not used: it counts whole seconds, so it would hide a second change within one.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use http::HeaderValue;
use url::Url;

use super::Format;

/// For each source. Beyond it the oldest answers go, and are fetched whole the next time.
const MAX_BYTES: usize = 16 << 20;
/// What an entry costs besides its text.
const ENTRY_BYTES: usize = 256;

#[derive(Clone)]
pub(super) struct Answer {
    pub(super) etag: HeaderValue,
    pub(super) format: Option<Format>,
    pub(super) body: Bytes,
}

#[derive(Default)]
pub(super) struct Validated {
    answers: HashMap<Url, Answer>,
    oldest_first: VecDeque<Url>,
    bytes: usize,
}

impl Validated {
    pub(super) fn get(&self, url: &Url) -> Option<Answer> {
        self.answers.get(url).cloned()
    }

    pub(super) fn put(&mut self, url: Url, answer: Answer) {
        self.bytes += size(&url, &answer);
        match self.answers.insert(url.clone(), answer) {
            Some(replaced) => self.bytes -= size(&url, &replaced),
            None => self.oldest_first.push_back(url),
        }
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.answers.remove(&oldest).map_or(0, |answer| size(&oldest, &answer));
        }
    }
}

fn size(url: &Url, answer: &Answer) -> usize {
    ENTRY_BYTES + 2 * url.as_str().len() + answer.etag.len() + answer.body.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_answers_go_when_the_limit_is_reached() {
        let url = |n: usize| Url::parse(&format!("http://flags/{n}")).unwrap();
        let answer =
            Answer { etag: HeaderValue::from_static("1"), format: None, body: vec![0; 1 << 20].into() };
        let mut validated = Validated::default();
        for n in (0..20).chain([19; 20]) {
            validated.put(url(n), answer.clone());
        }
        let kept: Vec<_> = (0..20).filter(|n| validated.get(&url(*n)).is_some()).collect();
        assert_eq!(kept, (5..20).collect::<Vec<_>>());
    }
}
