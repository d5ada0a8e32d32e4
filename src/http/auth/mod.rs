//! Who is calling, and what they may do.

mod loopback;

use axum::{extract::FromRequestParts, http::request::Parts};

use super::{App, problem::Problem};
use crate::{cache::Cache, controller::Engine};

/// How callers of the HTTP API are told apart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Auth {}

impl Auth {
    /// No credentials: whoever can connect may do anything, so serve this on a loopback address only.
    /// A foreign `Host` or `Origin` is refused, which keeps web pages out.
    pub fn loopback() -> Self {
        Self {}
    }
}

/// Something that a caller wants to do. A `namespace` of `None` means all of them, or a cluster-scoped
/// object; a `name` of `None` means any object.
#[derive(Clone, Copy)]
pub(crate) enum Right<'a> {
    Trigger {
        engine: &'a Engine,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    },
    /// Read receipts, histories and the queue.
    Inspect {
        engine: &'a Engine,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    },
    /// See that a controller exists, with its counts.
    SeeController(&'a Engine),
    /// Read objects, with the Kubernetes verb `get`, `list` or `watch`.
    Read {
        cache: &'a Cache,
        verb: &'static str,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    },
    /// See that a cache exists, with its bookmark.
    SeeCache(&'a Cache),
    Relist(&'a Cache),
    Metrics,
}

/// Extracting it authenticates the request.
pub(crate) struct Caller {}

impl Caller {
    pub async fn may(&self, _: Right<'_>) -> Result<bool, Problem> {
        Ok(true)
    }

    pub async fn require(&self, right: Right<'_>) -> Result<(), Problem> {
        self.may(right).await.map(drop)
    }
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Problem> {
        loopback::guard(parts).map(|()| Self {})
    }
}
