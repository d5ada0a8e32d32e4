//! The answers of all sources and hooks that are kept for later, within a share of the memory budget.

use std::any::Any;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use ring::digest::{Context, SHA256};

use crate::util::{BudgetError, MemoryBudget, Reservation};

/// What an entry costs besides its text.
pub(super) const ENTRY_BYTES: usize = 512;

/// Stands for a request, credentials and all. Nobody can choose one that has another's key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key([u8; 32]);

impl Key {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in parts {
            hash.update(&part.len().to_le_bytes());
            hash.update(part);
        }
        let mut key = [0; 32];
        key.copy_from_slice(hash.finish().as_ref());
        Self(key)
    }
}

/// With its size. The answer holds its own reservation, so it counts until its last reader is done.
type Entry = (Arc<dyn Any + Send + Sync>, usize);

struct Size;

impl Weighter<Key, Entry> for Size {
    fn weight(&self, _: &Key, (_, bytes): &Entry) -> u64 {
        (ENTRY_BYTES + bytes) as u64
    }
}

static KEPT: LazyLock<Mutex<Cache<Key, Entry, Size>>> =
    LazyLock::new(|| Mutex::new(Cache::with_weighter(0, Size)));

pub(super) fn get<T: Any + Send + Sync>(key: Key) -> Option<Arc<T>> {
    KEPT.lock().get(&key)?.0.clone().downcast().ok()
}

pub(super) fn take<T: Any + Send + Sync>(key: Key) -> Option<Arc<T>> {
    KEPT.lock().remove(&key)?.1.0.downcast().ok()
}

/// Past a quarter of the budget the least used answers go. All go when their memory is needed.
pub(super) fn insert<T: Any + Send + Sync>(budget: &MemoryBudget, key: Key, answer: Arc<T>, bytes: usize) {
    budget.evict_with(|| KEPT.lock().clear());
    let (mut kept, capacity) = (KEPT.lock(), budget.largest() as u64 / 4);
    if kept.capacity() != capacity {
        kept.set_capacity(capacity);
    }
    kept.remove(&key);
    kept.insert(key, (answer, bytes));
}

/// Waits for memory for an answer, or for what is decoded from one.
pub(super) async fn reserve(memory: &mut Reservation, more: usize, timeout: Duration) -> Result<(), String> {
    memory.grow_within(more, timeout).await.map_err(|error| {
        let advice =
            if matches!(error, BudgetError::InUse) { "; raise it, or lower `concurrency`" } else { "" };
        format!("the answer cannot be read: {error}{advice}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::Purpose;

    #[tokio::test]
    async fn answers_go_when_their_share_is_full_or_their_memory_is_needed() {
        let budget = MemoryBudget::new(80 << 20);
        let key = |number: u8| Key::of([&[number][..]]);
        for number in (0..40).chain([39; 20]) {
            let memory = budget.try_reserve(Purpose::Payload, 1 << 20).unwrap();
            insert(&budget, key(number), Arc::new(memory), 1 << 20);
        }
        assert!(budget.used() == 17 << 20 && get::<Reservation>(key(39)).is_some());
        assert_eq!(reserve(&mut budget.for_payload(), 70 << 20, Duration::ZERO).await, Ok(()));
    }

    #[test]
    fn a_key_knows_where_each_part_ends() {
        assert!(Key::of([&b"ab"[..], b"c"]) != Key::of([&b"a"[..], b"bc"]));
    }
}
