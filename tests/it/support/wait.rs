//! Waiting for conditions.

use std::fmt::Debug;
use std::time::Duration;

/// Far longer than anything should take, so that a busy machine fails no test.
pub const DEADLINE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Waits until `check` holds: `eventually("the child exists", async || …).await`.
pub async fn eventually(what: &str, check: impl AsyncFnMut() -> bool) {
    until(what, check, |holds| *holds).await;
}

/// Waits until `find` gives something, and returns it.
pub async fn eventually_some<T>(what: &str, mut find: impl AsyncFnMut() -> Option<T>) -> T {
    let mut found = None;
    eventually(what, async || {
        found = find().await;
        found.is_some()
    })
    .await;
    found.unwrap()
}

/// Waits until `read` gives `expected`. A failure shows what it gave last.
pub async fn eventually_eq<T: Debug + PartialEq<E>, E: Debug>(
    what: &str,
    expected: E,
    read: impl AsyncFnMut() -> T,
) {
    until(&format!("{what} is {expected:?}"), read, |value| *value == expected).await;
}

async fn until<T: Debug>(what: &str, mut read: impl AsyncFnMut() -> T, is_done: impl Fn(&T) -> bool) {
    let mut last = None;
    let polling = async {
        let mut pause = FIRST_PAUSE;
        while !is_done(last.insert(read().await)) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    if tokio::time::timeout(DEADLINE, polling).await.is_err() {
        panic!("gave up waiting until {what}; last saw {last:?}");
    }
}
