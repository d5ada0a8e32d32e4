//! An authenticated request's sender.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{ConnectInfo, FromRequestParts},
    http::request::Parts,
};
use serde::{Deserialize, Serialize};

use super::{
    Right, Token, kubernetes,
    reviews::{Reviewer, User},
};
use crate::{
    Accepted,
    http::{
        App,
        forward::{Sender, Voucher},
        problem::{Code, Problem},
    },
};

/// The `tracing` target of the lines that say who triggered what.
const AUDIT: &str = "doorbell::audit";

pub(super) enum Identity {
    /// There is no `auth`.
    Anonymous,
    Token(Arc<Token>),
    Kubernetes(Arc<Reviewer>, Arc<User>),
}

/// An [`Identity`] as one replica tells it to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Principal {
    Anonymous,
    Token(String),
    Kubernetes(Arc<User>),
}

/// Extracting it authenticates the request, and counts it against the caller's rate.
pub(crate) struct Caller {
    identity: Identity,
    /// `anonymous`, `token:NAME` or `user:USERNAME`.
    pub name: String,
    peer: Option<SocketAddr>,
    /// Set if another replica forwarded the request.
    pub voucher: Option<Voucher>,
}

impl Caller {
    /// An error means that it cannot be told, which is no permission.
    pub async fn may(&self, right: Right<'_>) -> Result<bool, Problem> {
        match &self.identity {
            Identity::Anonymous => Ok(true),
            Identity::Token(token) => Ok(token.allows(right)),
            Identity::Kubernetes(reviewer, user) => kubernetes::allows(reviewer, user, right).await,
        }
    }

    pub async fn require(&self, right: Right<'_>) -> Result<(), Problem> {
        if self.may(right).await? {
            return Ok(());
        }
        let refusal = format!("{} may not {right}", self.name);
        tracing::info!(target: AUDIT, caller = self.name, peer = self.peer.map(display), refusal, "audit: forbidden");
        Err(Problem::new(Code::Forbidden, refusal))
    }

    pub fn as_sender(&self) -> Sender {
        let principal = match &self.identity {
            Identity::Anonymous => Principal::Anonymous,
            Identity::Token(token) => Principal::Token(token.name.clone()),
            Identity::Kubernetes(_, user) => Principal::Kubernetes(user.clone()),
        };
        Sender { principal: Some(principal), address: self.peer }
    }

    /// Writes the audit line of a trigger.
    pub fn audit(&self, accepted: &Accepted) {
        audit(&self.name, self.peer, accepted);
    }
}

pub(crate) fn audit(caller: &str, peer: Option<SocketAddr>, accepted: &Accepted) {
    let tickets = accepted.0.tickets.as_slice();
    tracing::info!(
        target: AUDIT,
        caller,
        peer = peer.map(display),
        controller = &*accepted.0.controller,
        object = if let [only] = tickets { Some(debug(&only.key)) } else { None },
        matched = tickets.len(),
        receipt = accepted.id(),
        "audit: triggered"
    );
}

/// The other end of the connection, if the server that runs the router tells it.
pub(crate) fn peer(request: &Parts) -> Option<SocketAddr> {
    request.extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0)
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let voucher = Voucher::of(parts, app)?;
        let (identity, peer) = match &voucher {
            Some(Voucher { sender, .. }) => (app.auth.recognise(sender.principal.as_ref())?, sender.address),
            None => (app.auth.identify(parts).await?, peer(parts)),
        };
        let name = match &identity {
            Identity::Anonymous => "anonymous".to_owned(),
            Identity::Token(token) => format!("token:{}", token.name),
            Identity::Kubernetes(_, user) => format!("user:{}", user.username),
        };
        // The standby has counted a forwarded request, and its retries are not the caller's.
        app.auth.rate.iter().filter(|_| voucher.is_none()).try_for_each(|rate| rate.admit(&name))?;
        Ok(Self { identity, name, peer, voucher })
    }
}
