//! Reads webhook bodies, which come from strangers, within one budget of memory.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use futures::StreamExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// The most that GitHub and GitLab send.
pub(super) const MAX_BODY_BYTES: usize = 25 << 20;
/// For all receivers together, from a body's arrival until it has been matched.
const BUDGET_BYTES: usize = 4 * MAX_BODY_BYTES;
/// Not counted, so that a few large bodies never shut out the ordinary ones.
pub(super) const SMALL_BODY_BYTES: usize = 64 << 10;
/// No sender waits longer for its answer.
const READ_TIME: Duration = Duration::from_secs(30);
const DISCARD_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum BodyError {
    #[error("the body is larger than {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("too many large bodies are in flight")]
    NoRoom,
    #[error("the body did not arrive within {} s", READ_TIME.as_secs())]
    TooSlow,
    #[error("the body broke off")]
    Broken,
}

/// A body's share of the budget.
#[derive(Default)]
pub(crate) struct Room(Option<OwnedSemaphorePermit>);

pub(super) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }
}

impl Budget {
    /// Bytes count as they arrive: a declared length alone takes no room.
    pub async fn read(&self, body: Body) -> Result<(Vec<u8>, Room), BodyError> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            discard(body);
            return Err(BodyError::TooLarge);
        }
        let mut chunks = body.into_data_stream();
        let collect = async {
            let (mut bytes, mut room) = (Vec::new(), Room::default());
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| BodyError::Broken)?;
                self.grow(&mut room, bytes.len() + chunk.len())?;
                bytes.extend_from_slice(&chunk);
            }
            Ok((bytes, room))
        };
        let read = timeout(READ_TIME, collect).await.unwrap_or(Err(BodyError::TooSlow));
        if matches!(read, Err(BodyError::TooLarge | BodyError::NoRoom)) {
            discard(Body::from_stream(chunks));
        }
        read
    }

    fn grow(&self, room: &mut Room, length: usize) -> Result<(), BodyError> {
        if length > MAX_BODY_BYTES {
            return Err(BodyError::TooLarge);
        }
        let held = room.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let wanted = length.saturating_sub(SMALL_BODY_BYTES + held) as u32;
        let more = self.0.clone().try_acquire_many_owned(wanted).map_err(|_| BodyError::NoRoom)?;
        match &mut room.0 {
            Some(held) => held.merge(more),
            None => room.0 = Some(more),
        }
        Ok(())
    }
}

/// A sender that is still writing when the connection closes sees a reset, and never the refusal.
pub(super) fn discard(body: Body) {
    let mut chunks = body.into_data_stream();
    tokio::spawn(timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = chunks.next().await {} }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_budget_refuses_large_bodies_alone_until_room_is_given_back() {
        let budget = Budget::default();
        let read = async |length| budget.read(vec![0; length].into()).await.map(|(_, room)| room);
        let mut rooms = Vec::new();
        for _ in 0..4 {
            rooms.push(read(MAX_BODY_BYTES).await.unwrap());
        }
        assert!(matches!(read(1 << 20).await, Err(BodyError::NoRoom)));
        assert!(read(SMALL_BODY_BYTES).await.is_ok());
        rooms.pop();
        assert!(read(MAX_BODY_BYTES).await.is_ok());
    }

    #[tokio::test]
    async fn a_body_of_undeclared_length_is_cut_off_at_the_limit() {
        let endless =
            futures::stream::repeat(bytes::Bytes::from(vec![0; 1 << 20])).take(26).map(Ok::<_, BodyError>);
        assert!(matches!(Budget::default().read(Body::from_stream(endless)).await, Err(BodyError::TooLarge)));
    }
}
