//! What each object's runs know that the caches may not show yet, and which events merely echo that.

use std::{collections::HashMap, sync::Arc};

use crate::{
    cache::{Cache, Change, Expectation, Expected, ObjectKey},
    queue::Cause,
};

/// Past this many events during one run, the rest count as news from outside.
const MAX_HELD_EVENTS: usize = 10_000;

#[derive(Default)]
pub(super) struct Ledger(HashMap<ObjectKey, Account>);

#[derive(Default)]
struct Account {
    debts: Vec<Debt>,
    /// While the object runs. An echo can come before the answer to its write, so these are judged after.
    held: Option<Vec<Sighting>>,
}

/// What a cache has to show before the object's next run.
#[derive(Clone)]
pub(super) struct Debt {
    pub expectation: Expectation,
    pub authorship: Authorship,
}

/// Whether the object's own run brought a state about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Authorship {
    /// It was only read.
    Foreign,
    /// It was the answer to a write; but one that changes nothing answers with the version of someone else's.
    Likely,
    /// The write named the version that it replaced.
    Certain,
}

/// A watch event that concerns an object.
pub(super) struct Sighting {
    pub cache: Arc<Cache>,
    pub change: Change,
    pub cause: Cause,
}

impl Sighting {
    fn pays(&self, Debt { expectation, authorship }: &Debt) -> bool {
        let Change { object, deleted, .. } = &self.change;
        let same_state = match &expectation.state {
            Expected::Version(version) => !deleted && object.version == *version,
            Expected::Gone(uid) => *deleted && uid.as_ref().is_none_or(|uid| *uid == object.uid),
            Expected::Unknown => false,
        };
        *authorship != Authorship::Foreign
            && same_state
            && expectation.key == object.key
            && Arc::ptr_eq(&expectation.cache, &self.cache)
    }

    /// A primary whose spec or labels changed is news unless its run certainly did that. Its deletion always is.
    fn is_news_despite(&self, paid: &Debt) -> bool {
        let Change { before, object, deleted } = &self.change;
        let edited = before
            .as_ref()
            .is_none_or(|old| (old.generation, &old.labels) != (object.generation, &object.labels));
        self.cause == Cause::Primary && ((edited && paid.authorship != Authorship::Certain) || *deleted)
    }
}

impl Account {
    fn judge(&mut self, sighting: &Sighting) -> Cause {
        let paid =
            self.debts.iter().position(|debt| sighting.pays(debt)).map(|index| self.debts.swap_remove(index));
        if paid.is_some_and(|paid| !sighting.is_news_despite(&paid)) {
            Cause::OwnWrite
        } else {
            sighting.cause
        }
    }
}

impl Ledger {
    /// The cause that an event amounts to, or `None` while that cannot be told.
    pub fn sight(&mut self, key: &ObjectKey, sighting: Sighting) -> Option<Cause> {
        let Some(account) = self.0.get_mut(key) else { return Some(sighting.cause) };
        if let Some(held) = account.held.as_mut().filter(|held| held.len() < MAX_HELD_EVENTS) {
            held.push(sighting);
            return None;
        }
        let cause = account.judge(&sighting);
        self.close_if_clear(key);
        Some(cause)
    }

    /// Gives what the run has to wait for.
    pub fn begin_run(&mut self, key: &ObjectKey) -> Vec<Debt> {
        let account = self.0.entry(key.clone()).or_default();
        account.held = Some(Vec::new());
        account.debts.clone()
    }

    /// Takes what the next run must wait for, and gives the causes of the events that came meanwhile.
    pub fn end_run(&mut self, key: &ObjectKey, debts: Vec<Debt>) -> Vec<Cause> {
        let Some(account) = self.0.get_mut(key) else { return Vec::new() };
        // The earlier debts may still be echoed by an event that came while the run waited for them.
        let earlier = std::mem::take(&mut account.debts);
        let mut earlier = Account { debts: earlier, held: None };
        account.debts = debts;
        let held = account.held.take().unwrap_or_default();
        let judge = |sighting: &Sighting| match (earlier.judge(sighting), account.judge(sighting)) {
            (_, Cause::OwnWrite) => Some(Cause::OwnWrite),
            // The run has seen that write already.
            (Cause::OwnWrite, _) => None,
            (_, cause) => Some(cause),
        };
        let causes = held.iter().filter_map(judge).collect();
        self.close_if_clear(key);
        causes
    }

    pub fn expectations(&self) -> Vec<Expectation> {
        self.0.values().flat_map(|account| &account.debts).map(|debt| debt.expectation.clone()).collect()
    }

    fn close_if_clear(&mut self, key: &ObjectKey) {
        if self.0.get(key).is_some_and(|account| account.debts.is_empty() && account.held.is_none()) {
            self.0.remove(key);
        }
    }
}
