//! A standby's signed word that it has authenticated a request.
//!
//! A voucher is good for one method, path and body, at one process, once, and for a minute. The header is
//! `v1.<claims>.<HMAC-SHA256>`, in base64url.

use std::{collections::BTreeSet, net::SocketAddr};

use axum::http::{HeaderValue, Method, request::Parts};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use parking_lot::Mutex;
use ring::{digest, hmac};
use serde::{Deserialize, Serialize};

use crate::{
    SecretError, SharedSecret,
    http::{
        App,
        auth::Principal,
        problem::{Code, Problem},
    },
};

pub(super) const HEADER: &str = "doorbell-peer";
/// How far two replicas' clocks may differ.
const MAX_SKEW_MILLIS: u64 = 60_000;
/// Past this the oldest are forgotten, and nothing as old is accepted any more.
const MAX_REMEMBERED: usize = 100_000;

/// Who sent a request to the standby.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sender {
    /// `None` for a webhook.
    pub principal: Option<Principal>,
    pub address: Option<SocketAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Voucher {
    pub sender: Sender,
    /// The holder of the Lease, which names one process.
    to: String,
    /// In milliseconds since the epoch.
    at: i64,
    nonce: u64,
    body: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("this replica has no usable peer key")]
    NoKey,
    #[error("the signature does not match; the replicas' peer keys may differ")]
    Signature,
    #[error("it is meant for another process")]
    Addressee,
    #[error("it is too old, or the replicas' clocks differ by more than {} s", MAX_SKEW_MILLIS / 1000)]
    Stale,
    #[error("it has been used before")]
    Replayed,
    #[error("the body is not the one that was signed")]
    Body,
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::new(Code::Unauthenticated, format!("the forwarded request is refused: {refusal}"))
    }
}

impl Voucher {
    pub(super) fn new(sender: Sender, to: &str, body: &[u8], now: Timestamp) -> Self {
        Self {
            sender,
            to: to.to_owned(),
            at: now.as_millisecond(),
            nonce: fastrand::u64(..),
            body: hash(body),
        }
    }

    /// The request's voucher, if it has one. Its body has yet to be [checked](Self::check_body).
    pub fn of(request: &Parts, app: &App) -> Result<Option<Self>, Problem> {
        let Some(header) = request.headers.get(HEADER) else { return Ok(None) };
        let notary = app.peers.notary.as_ref().ok_or(Refusal::NoKey)?;
        let standing = app.bell.process().gate.standing().ok_or(Refusal::Addressee)?;
        let identity = standing.borrow().identity.clone();
        let path = request.uri.path_and_query().map_or("", |path| path.as_str());
        Ok(Some(notary.verify(header, &request.method, path, &identity, Timestamp::now())?))
    }

    pub fn check_body(&self, body: &[u8]) -> Result<(), Problem> {
        if hash(body) == self.body { Ok(()) } else { Err(Refusal::Body.into()) }
    }
}

fn hash(body: &[u8]) -> String {
    BASE64.encode(digest::digest(&digest::SHA256, body))
}

/// Signs vouchers, and honours each one once.
pub(super) struct Notary {
    key: SharedSecret,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    vouchers: BTreeSet<(i64, u64)>,
    /// The newest that has been forgotten.
    floor: Option<(i64, u64)>,
}

impl Notary {
    pub fn new(key: SharedSecret) -> Self {
        Self { key, used: Mutex::default() }
    }

    pub fn sign(&self, voucher: &Voucher, method: &Method, path: &str) -> Result<String, SecretError> {
        let claims = BASE64.encode(serde_json::to_vec(voucher).unwrap_or_default());
        let tag = hmac::sign(&hmac_key(&self.key.expose()?), signed_text(method, path, &claims).as_bytes());
        Ok(format!("v1.{claims}.{}", BASE64.encode(tag)))
    }

    fn verify(
        &self,
        header: &HeaderValue,
        method: &Method,
        path: &str,
        identity: &str,
        now: Timestamp,
    ) -> Result<Voucher, Refusal> {
        let keys = self.key.expose_all().map_err(|_| Refusal::NoKey)?;
        let open = || -> Option<Voucher> {
            let (claims, tag) = header.to_str().ok()?.strip_prefix("v1.")?.split_once('.')?;
            let (text, tag) = (signed_text(method, path, claims), BASE64.decode(tag).ok()?);
            keys.iter().find(|key| hmac::verify(&hmac_key(key), text.as_bytes(), &tag).is_ok())?;
            serde_json::from_slice(&BASE64.decode(claims).ok()?).ok()
        };
        let voucher = open().ok_or(Refusal::Signature)?;
        if voucher.to != identity {
            return Err(Refusal::Addressee);
        }
        self.used.lock().admit((voucher.at, voucher.nonce), now.as_millisecond())?;
        Ok(voucher)
    }
}

impl Used {
    fn admit(&mut self, voucher: (i64, u64), now: i64) -> Result<(), Refusal> {
        let is_stale = |(at, _): (i64, u64)| at.abs_diff(now) > MAX_SKEW_MILLIS;
        if is_stale(voucher) || Some(voucher) <= self.floor {
            return Err(Refusal::Stale);
        }
        if !self.vouchers.insert(voucher) {
            return Err(Refusal::Replayed);
        }
        while self.vouchers.len() > MAX_REMEMBERED || self.vouchers.first().copied().is_some_and(is_stale) {
            self.floor = self.vouchers.pop_first();
        }
        Ok(())
    }
}

fn hmac_key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
}

/// None of the parts can hold a line break.
fn signed_text(method: &Method, path: &str, claims: &str) -> String {
    format!("{HEADER} v1\n{method}\n{path}\n{claims}")
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const PATH: &str = "/v1/reconcile/apps?wait=30s";
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn header(key: &str) -> HeaderValue {
        let voucher = Voucher::new(Sender { principal: None, address: None }, "leader", b"body", NOW);
        Notary::new(SharedSecret::new(key)).sign(&voucher, &Method::POST, PATH).unwrap().parse().unwrap()
    }

    #[test]
    fn a_voucher_is_good_once_for_one_request_at_one_process_for_a_minute() {
        let (notary, header) = (Notary::new(SharedSecret::new("key")), header("key"));
        let refusal = |method, path, identity, seconds| {
            notary.verify(&header, &method, path, identity, NOW + SignedDuration::from_secs(seconds)).err()
        };
        assert_eq!(refusal(Method::GET, PATH, "leader", 0), Some(Refusal::Signature));
        assert_eq!(refusal(Method::POST, "/v1/reconcile/apps", "leader", 0), Some(Refusal::Signature));
        assert_eq!(refusal(Method::POST, PATH, "successor", 0), Some(Refusal::Addressee));
        assert_eq!(refusal(Method::POST, PATH, "leader", 61), Some(Refusal::Stale));
        assert_eq!(refusal(Method::POST, PATH, "leader", -61), Some(Refusal::Stale));

        let voucher = notary.verify(&header, &Method::POST, PATH, "leader", NOW).unwrap();
        assert!(voucher.check_body(b"body").is_ok() && voucher.check_body(b"other").is_err());
        assert_eq!(refusal(Method::POST, PATH, "leader", 59), Some(Refusal::Replayed));
    }

    #[test]
    fn no_changed_or_shortened_header_passes() {
        let (notary, good) = (Notary::new(SharedSecret::new("key")), header("key").as_bytes().to_vec());
        for position in 0..good.len() {
            let mut changed = good.clone();
            changed[position] = if good[position] == b'A' { b'B' } else { b'A' };
            for bad in [&changed[..], &good[..position]] {
                let bad = HeaderValue::from_bytes(bad).unwrap();
                let refusal = notary.verify(&bad, &Method::POST, PATH, "leader", NOW).err();
                assert_eq!(refusal, Some(Refusal::Signature), "{bad:?}");
            }
        }
    }

    #[test]
    fn either_key_of_a_rotation_is_honoured() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "old\nnew\n").unwrap();
        let notary = Notary::new(SharedSecret::file(&file));
        let passes = |key| notary.verify(&header(key), &Method::POST, PATH, "leader", NOW).is_ok();
        assert_eq!(["old", "new", "other"].map(passes), [true, true, false]);
    }

    #[test]
    fn a_flood_leaves_memory_bounded_and_lets_no_replay_through() {
        let mut used = Used::default();
        for nonce in 0..=MAX_REMEMBERED as u64 {
            assert_eq!(used.admit((0, nonce), 0), Ok(()));
        }
        assert_eq!((used.vouchers.len(), used.admit((0, 0), 0)), (MAX_REMEMBERED, Err(Refusal::Stale)));
        assert_eq!((used.admit((70_000, 0), 70_000), used.vouchers.len()), (Ok(()), 1));
    }
}
