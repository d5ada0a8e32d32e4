//! One bound on the memory that callers, sources and readers can make the process hold.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

/// With the process's own needs and small caches, it fits the chart's limit of 256 MiB.
pub(crate) const DEFAULT_BUDGET_BYTES: usize = 160 << 20;
/// The last eighth of the budget is for holders of up to this much, so that large ones never shut them out.
const SMALL_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BudgetError {
    #[error(
        "it needs more than the {:.2} MiB that `limits.memory` allows one request or run: at least {:.2} MiB",
        mebibytes(*.largest),
        mebibytes(*.needed)
    )]
    TooLarge { needed: usize, largest: usize },
    #[error("the memory that `limits.memory` allows is in use")]
    InUse,
}

fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct MemoryBudget(Arc<Pool>);

struct Pool {
    limit: usize,
    usage: Mutex<Usage>,
    released: Notify,
    evict: OnceLock<fn()>,
}

#[derive(Default)]
struct Usage {
    by_purpose: [usize; 3],
    /// What those who wait for more already hold.
    of_waiters: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// A webhook's body or a source's or hook's answer, and what is decoded from it.
    Payload,
    /// What a reader of objects holds at the least. All readers get half the budget.
    Reader,
    /// What makes a reader faster, and it can do without. All of that gets an eighth.
    ReadAhead,
}

/// A share of the budget, given back when this is dropped.
pub(crate) struct Reservation {
    budget: MemoryBudget,
    purpose: Purpose,
    bytes: usize,
    /// What its holder keeps through other reservations for as long as this one grows.
    pub beside: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Pool {
            limit,
            usage: Mutex::default(),
            released: Notify::new(),
            evict: OnceLock::new(),
        }))
    }

    /// Says how to drop what holds memory only to save work later, when another is short of room.
    #[cfg(feature = "server")]
    pub fn evict_with(&self, evict: fn()) {
        _ = self.0.evict.set(evict);
    }

    /// The most that one holder can have.
    pub fn largest(&self) -> usize {
        self.0.limit - self.0.limit / 8
    }

    pub fn check(&self, needed: usize) -> Result<(), BudgetError> {
        if needed <= self.largest() {
            Ok(())
        } else {
            Err(BudgetError::TooLarge { needed, largest: self.largest() })
        }
    }

    pub fn used(&self) -> usize {
        self.0.usage.lock().by_purpose.iter().sum()
    }

    /// Of nothing yet.
    pub fn for_payload(&self) -> Reservation {
        Reservation { budget: self.clone(), purpose: Purpose::Payload, bytes: 0, beside: 0 }
    }

    pub fn try_reserve(&self, purpose: Purpose, bytes: usize) -> Result<Reservation, BudgetError> {
        let mut reservation = Reservation { budget: self.clone(), purpose, bytes: 0, beside: 0 };
        if reservation.try_grow(bytes) { Ok(reservation) } else { Err(BudgetError::InUse) }
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Waits up to `patience` for room, unless that could leave every holder waiting for another.
    /// Halfway, or before it is refused a wait, what can be evicted makes room.
    pub async fn grow_within(&mut self, more: usize, patience: Duration) -> Result<(), BudgetError> {
        self.budget.check((self.bytes + self.beside).saturating_add(more))?;
        if self.try_grow(more) {
            return Ok(());
        }
        let budget = self.budget.clone();
        let waiter = Waiter::admit(&budget, self.bytes, more);
        let half = if waiter.is_some() { patience / 2 } else { Duration::ZERO };
        if timeout(half, self.grow(more)).await.is_ok() {
            return Ok(());
        }
        if let Some(evict) = budget.0.evict.get() {
            evict();
        }
        timeout(half, self.grow(more)).await.map_err(|_| BudgetError::InUse)
    }

    async fn grow(&mut self, more: usize) {
        let pool = self.budget.0.clone();
        loop {
            let released = pool.released.notified();
            if self.try_grow(more) {
                return;
            }
            released.await;
        }
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes.saturating_sub(bytes);
        if excess > 0 {
            self.bytes -= excess;
            self.budget.0.usage.lock().by_purpose[self.purpose as usize] -= excess;
            self.budget.0.released.notify_waiters();
        }
    }

    fn try_grow(&mut self, more: usize) -> bool {
        let (limit, mut usage) = (self.budget.0.limit, self.budget.0.usage.lock());
        let share = match self.purpose {
            Purpose::Payload => limit,
            Purpose::Reader => limit / 2,
            Purpose::ReadAhead => limit / 8,
        };
        let ceiling = if self.bytes + more <= SMALL_BYTES { limit } else { self.budget.largest() };
        let fits = usage.by_purpose[self.purpose as usize] + more <= share
            && usage.by_purpose.iter().sum::<usize>() + more <= ceiling;
        if fits {
            usage.by_purpose[self.purpose as usize] += more;
            self.bytes += more;
        }
        fits
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// One is admitted only if it would fit beside all the others. So the newest can always go on in the end.
struct Waiter<'a> {
    budget: &'a MemoryBudget,
    held: usize,
}

impl<'a> Waiter<'a> {
    fn admit(budget: &'a MemoryBudget, held: usize, more: usize) -> Option<Self> {
        let mut usage = budget.0.usage.lock();
        if held > 0 && usage.of_waiters + held + more > budget.largest() {
            return None;
        }
        usage.of_waiters += held;
        Some(Self { budget, held })
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.budget.0.usage.lock().of_waiters -= self.held;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn holders_that_grow_in_steps_stay_within_the_limit_and_all_come_to_an_end() {
        let (budget, mut rng) = (MemoryBudget::new(8 << 20), fastrand::Rng::with_seed(6));
        let holder = async |steps: [usize; 3]| {
            let mut reservation = budget.for_payload();
            for step in steps {
                reservation.grow_within(step, Duration::from_secs(3600)).await?;
                assert!(budget.used() <= 8 << 20);
                tokio::task::yield_now().await;
            }
            Ok::<_, BudgetError>(())
        };
        let holders =
            futures::future::join_all((0..200).map(|_| holder([(); 3].map(|()| rng.usize(..2 << 20)))));
        let ended = timeout(Duration::from_secs(60), holders).await.unwrap();
        assert!(ended.iter().any(Result::is_ok) && budget.used() == 0);
    }

    #[test]
    fn neither_large_payloads_nor_readers_take_it_all() {
        let budget = MemoryBudget::new(8 << 20);
        let fill =
            |purpose, bytes| Vec::from_iter(std::iter::from_fn(|| budget.try_reserve(purpose, bytes).ok()));
        assert_eq!(
            [Purpose::Payload, Purpose::Reader, Purpose::ReadAhead].map(|it| fill(it, 1 << 20).len()),
            [7, 4, 1]
        );
        let _large = fill(Purpose::Payload, 1 << 20);
        assert_eq!(fill(Purpose::Payload, SMALL_BYTES).len(), 4);
    }
}
