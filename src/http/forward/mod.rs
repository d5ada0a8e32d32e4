//! Gets to the leader what only the leader can answer.
//!
//! A standby authenticates and authorises a request itself. Its [`relay`] then sends it one hop, over a
//! [`link`], with a [`voucher`] in place of the caller's credential.

mod link;
mod relay;
mod voucher;

use std::{path::PathBuf, time::Duration};

use tokio::sync::Semaphore;

use self::{link::Link, voucher::Notary};
pub(crate) use self::{
    relay::Relay,
    voucher::{Sender, Voucher},
};
use crate::SharedSecret;

/// For all requests that are held or forwarded at once.
const MAX_RELAYED_BYTES: usize = 64 << 20;

/// How a standby passes triggers, webhooks and questions about the queue on to the leader, at the URL
/// that the leader [advertises](crate::LeaderElection::advertise_url).
#[derive(Clone, Debug)]
#[must_use]
pub struct Forwarding {
    key: Option<SharedSecret>,
    hold: Duration,
    ca_file: Option<PathBuf>,
    server_name: Option<String>,
}

impl Forwarding {
    /// GitHub gives up after ten seconds, and never tries again.
    pub const DEFAULT_HOLD: Duration = Duration::from_secs(8);
    /// A longer outage is better told to the caller.
    pub const MAX_HOLD: Duration = Duration::from_secs(60);

    /// Every replica has the same `key`. Whoever has it can act as any caller.
    pub fn new(key: SharedSecret) -> Self {
        Self { key: Some(key), ..Self::unkeyed() }
    }

    /// Holds requests for this replica's own turn to lead, and forwards none.
    pub(crate) fn unkeyed() -> Self {
        Self { key: None, hold: Self::DEFAULT_HOLD, ca_file: None, server_name: None }
    }

    /// How long a request waits for a leader before it gets 503; at most [`Self::MAX_HOLD`].
    pub fn hold(self, hold: Duration) -> Self {
        Self { hold: hold.min(Self::MAX_HOLD), ..self }
    }

    /// PEM certificates to trust, besides the platform's, for a leader that serves HTTPS.
    pub fn ca_file(self, file: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(file.into()), ..self }
    }

    /// The name to expect in the leader's certificate, which can seldom name a Pod's address.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }
}

/// This replica's dealings with the others.
pub(crate) struct Peers {
    /// `None` without a key.
    notary: Option<Notary>,
    link: Link,
    hold: Duration,
    room: Semaphore,
}

impl Peers {
    pub fn new(Forwarding { key, hold, ca_file, server_name }: Forwarding) -> Self {
        let (notary, link) = (key.map(Notary::new), Link::new(ca_file, server_name));
        Self { notary, link, hold, room: Semaphore::new(MAX_RELAYED_BYTES) }
    }
}
