//! The routes that senders call. A request's URL may hold its secret, so it is never logged or kept.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, header, request::Parts},
    response::Response,
};
use serde::Deserialize;
use tokio::task::spawn_blocking;
use utoipa::IntoParams;

use super::{
    Inbox,
    body::{self, BodyError, Budget, SMALL_BODY_BYTES},
    inbox::{Answer, Arrival},
    journal::{Outcome, Record},
    onward,
};
use crate::{
    http::{
        App,
        auth::peer,
        forward::Relay,
        input::Path,
        problem::{Code, Problem},
    },
    webhooks::{Refusal, Sender},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ReceiverPath {
    /// The receiver's name.
    #[param(example = "pushes")]
    pub receiver: String,
}

/// Deliver a webhook
///
/// The credential, the headers and the body are those of the receiver's sender. The answer comes before
/// the objects run; for an `annotate` controller, after they are annotated.
#[utoipa::path(
    post, path = "/webhooks/{receiver}", operation_id = "deliver", tag = "webhooks",
    params(ReceiverPath),
    request_body(content = Option<serde_json::Value>, description = "Up to 25 MiB."),
    responses(
        (status = 200, description = "Authentic, but it concerns no object.", body = Answer),
        (status = 202, description = "Accepted.", body = Answer),
    ),
)]
pub(crate) async fn deliver(
    State(app): State<App>,
    Path(ReceiverPath { receiver }): Path<ReceiverPath>,
    relay: Relay,
    request: Request,
) -> Result<Response, Problem> {
    let inbox = app.receivers.named(&receiver)?;
    let (head, body) = request.into_parts();
    let peer = peer(&head);
    let arrival = verify(inbox, &app.receivers.budget, head, body).await.inspect_err(|problem| {
        let record = inbox.journal.add(Record::new(peer, None, Outcome::Refused, String::new()));
        inbox.conclude(&record, Outcome::Refused, problem.detail().into());
    })?;
    Ok(onward::route(&app, relay, inbox, arrival).await)
}

async fn verify(inbox: &Arc<Inbox>, budget: &Budget, head: Parts, body: Body) -> Result<Arrival, Problem> {
    if let Err(refusal) = inbox.declared.verifier.screen(&head) {
        body::discard(body);
        return Err(refusal.into());
    }
    let (bytes, room) = budget.read(body).await?;
    let (inbox, is_small) = (inbox.clone(), bytes.len() <= SMALL_BODY_BYTES);
    let verify = move || {
        let delivery = inbox.declared.verifier.verify(&head, &bytes)?;
        Ok(Arrival { delivery, room, peer: peer(&head) })
    };
    if is_small {
        return verify();
    }
    spawn_blocking(verify).await.map_err(|_| Problem::new(Code::Internal, "see the server's log"))?
}

/// Answer the CloudEvents handshake
///
/// It only says that deliveries are welcome; each still needs the token.
#[utoipa::path(
    options, path = "/webhooks/{receiver}", operation_id = "handshake", tag = "webhooks",
    params(ReceiverPath, ("WebHook-Request-Origin" = Option<String>, Header, nullable = false, description = "Who will send.")),
    responses((status = 200, description = "Consent.", headers(
        ("WebHook-Allowed-Origin" = String, description = "That origin."),
        ("WebHook-Allowed-Rate" = String, description = "Always `*`."),
    ))),
)]
pub(crate) async fn handshake(
    State(app): State<App>,
    Path(ReceiverPath { receiver }): Path<ReceiverPath>,
    request: HeaderMap,
) -> Result<HeaderMap, Problem> {
    let sender = app.receivers.named(&receiver)?.declared.verifier.sender();
    let mut consent = HeaderMap::from_iter([(header::ALLOW, HeaderValue::from_static("POST, PUT, OPTIONS"))]);
    if let Some(origin) = request.get("webhook-request-origin").filter(|_| sender == Sender::Cloudevents) {
        consent.insert("webhook-allowed-origin", origin.clone());
        consent.insert("webhook-allowed-rate", HeaderValue::from_static("*"));
    }
    Ok(consent)
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::MissingCredential(_) | Refusal::WrongCredential(_) | Refusal::Stale(_) => {
                Code::Unauthenticated
            }
            Refusal::Malformed(_) => Code::InvalidBody,
            Refusal::UnsupportedFormat => Code::UnsupportedMediaType,
            // The file's path is not for strangers.
            Refusal::Secret(_) | Refusal::Misconfigured(_) => {
                tracing::warn!(%refusal, "a receiver refuses everything until this is mended");
                return Self::new(
                    Code::SecretUnusable,
                    "the receiver's secret is unusable; see the server's log",
                );
            }
        };
        Self::new(code, refusal)
    }
}

impl From<BodyError> for Problem {
    fn from(error: BodyError) -> Self {
        let code = match error {
            BodyError::TooLarge => Code::BodyTooLarge,
            BodyError::NoRoom => Code::Overloaded,
            BodyError::TooSlow => Code::BodyTimeout,
            BodyError::Broken => Code::InvalidBody,
        };
        Self::new(code, error)
    }
}
