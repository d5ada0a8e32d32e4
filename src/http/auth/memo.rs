//! Remembers answers briefly, so that a busy caller does not become a busy API server.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

pub(super) struct Memo<K, V> {
    entries: Mutex<HashMap<K, Entry<V>>>,
    lifetime: Duration,
    capacity: usize,
}

struct Entry<V> {
    /// Counted from the question, not the answer: use never extends it.
    expires: Instant,
    answer: Arc<OnceCell<V>>,
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub(super) fn new(lifetime: Duration, capacity: usize) -> Self {
        Self { entries: Mutex::default(), lifetime, capacity }
    }

    /// The remembered answer, or else `ask`'s. Concurrent callers share one; an error is not remembered.
    pub(super) async fn get<E>(&self, key: K, ask: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        self.slot(key).get_or_try_init(|| ask).await.cloned()
    }

    fn slot(&self, key: K) -> Arc<OnceCell<V>> {
        let now = Instant::now();
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get(&key).filter(|entry| entry.expires > now) {
            return entry.answer.clone();
        }
        if entries.len() >= self.capacity {
            // Making plenty of room keeps the sweep rare. Forgetting costs only a new question.
            let mut room = 0..self.capacity / 2;
            entries.retain(|_, entry| entry.expires > now && room.next().is_some());
        }
        let answer = Arc::new(OnceCell::new());
        entries.insert(key, Entry { expires: now + self.lifetime, answer: answer.clone() });
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answer(value: u32) -> Result<u32, ()> {
        tokio::task::yield_now().await;
        Ok(value)
    }

    #[tokio::test]
    async fn callers_share_an_answer_until_it_expires() {
        let memo = Memo::new(Duration::from_secs(3600), 8);
        assert_eq!(futures::join!(memo.get("a", answer(1)), memo.get("a", answer(2))), (Ok(1), Ok(1)));
        let expired = Memo::new(Duration::ZERO, 8);
        assert_eq!((expired.get("a", answer(1)).await, expired.get("a", answer(2)).await), (Ok(1), Ok(2)));
    }

    #[tokio::test]
    async fn an_error_is_not_remembered() {
        let memo = Memo::new(Duration::from_secs(3600), 8);
        assert_eq!(memo.get("a", async { Err(()) }).await, Err(()));
        assert_eq!(memo.get("a", answer(2)).await, Ok(2));
    }

    #[tokio::test]
    async fn a_flood_of_keys_stays_within_the_capacity() {
        let memo = Memo::new(Duration::from_secs(3600), 8);
        for key in 0..100 {
            assert_eq!(memo.get(key, answer(key)).await, Ok(key));
            assert!(memo.entries.lock().len() <= 8);
        }
    }
}
