//! Sees one request through to whichever replica leads, across a hand-over if need be.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::{Body, Bytes},
    extract::{FromRequestParts, MatchedPath},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header, request::Parts},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Sender, Voucher, voucher};
use crate::{
    http::{
        App,
        auth::Caller,
        input::{Query, WaitQuery},
        problem::{self, Code, Problem},
    },
    leader::{Leader, Standing},
    outbound,
    outbound::with_tls_advice,
    text::error_chain,
    trace::{self, Span, SpanKind, TraceContext},
};

/// Between tries while the Lease says nothing new.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// What the leader may take beyond the caller's `wait`, for lookups and for `annotate`'s writes.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
/// A leader answers its waiters before it releases the Lease, but the answers may still be on their way.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// What a request takes of the room, however small its body.
const MIN_ROOM: usize = 16 << 10;
const MAX_REFUSAL_BYTES: usize = 64 << 10;
const REQUEST_ID: &str = "x-request-id";

/// A request that only the leader can answer. Use it once the caller has been authorised.
pub(crate) struct Relay {
    app: App,
    method: Method,
    uri: Uri,
    route: Option<MatchedPath>,
    request_id: Option<HeaderValue>,
    parent: Option<TraceContext>,
    wait: Duration,
}

/// Why a try did not settle the request.
enum Miss {
    /// The leader is draining, so the next one is sure to come.
    Draining,
    Other(String),
}

impl FromRequestParts<App> for Relay {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Infallible> {
        let query = Query::<WaitQuery>::from_request_parts(parts, app).await;
        Ok(Self {
            app: app.clone(),
            method: parts.method.clone(),
            uri: parts.uri.clone(),
            route: parts.extensions.get().cloned(),
            request_id: parts.headers.get(REQUEST_ID).cloned(),
            parent: TraceContext::from_headers(&parts.headers),
            wait: query.ok().and_then(|query| query.0.wait).unwrap_or_default(),
        })
    }
}

impl Relay {
    /// Forwards as a `POST` to another path.
    pub fn posting_to(self, uri: Uri) -> Self {
        Self { method: Method::POST, uri, wait: Duration::ZERO, ..self }
    }

    /// Answers a read with `here` if this replica leads, and otherwise with the leader's answer.
    pub async fn read<F>(&self, caller: &Caller, here: impl Fn() -> F) -> Response
    where
        F: Future<Output: IntoResponse>,
    {
        if caller.voucher.is_some() {
            return self.for_peer(here).await;
        }
        self.at_leader(|| (caller.as_sender(), Bytes::new()), here).await
    }

    /// As [`read`](Self::read), for a trigger. `here` may be called again if the leader changes.
    pub async fn trigger<F>(&self, caller: &Caller, body: Bytes, here: impl Fn() -> F) -> Response
    where
        F: Future<Output: IntoResponse>,
    {
        match caller.voucher.as_ref().map(|voucher| voucher.check_body(&body)) {
            Some(Err(problem)) => problem.into_response(),
            Some(Ok(())) => self.traced(self.for_peer(here)).await,
            None => self.traced(self.at_leader(|| (caller.as_sender(), body.clone()), here)).await,
        }
    }

    pub async fn traced(&self, answer: impl Future<Output = Response>) -> Response {
        let exporter = self.app.bell.process().exporter.as_ref();
        let span = Span::start(exporter, SpanKind::Server, self.parent.iter().cloned().collect());
        let answer = trace::within(span.as_ref().map(Span::context), answer).await;
        if let Some(span) = span {
            let (route, status) = (self.route.as_ref().map_or("", MatchedPath::as_str), answer.status());
            let attributes = [
                ("http.request.method", json!(self.method.as_str())),
                ("http.route", json!(route)),
                ("http.response.status_code", json!(status.as_u16())),
            ];
            let error = status.canonical_reason().filter(|_| status.is_server_error());
            span.end(&format!("{} {route}", self.method), &attributes, error);
        }
        answer
    }

    /// A request that has had its one hop goes no further: its standby tries again.
    pub async fn for_peer<F: Future<Output: IntoResponse>>(&self, here: impl FnOnce() -> F) -> Response {
        if self.app.bell.is_leader() {
            here().await.into_response()
        } else {
            Problem::new(Code::NoLeader, "this replica is not the leader").into_response()
        }
    }

    /// `parcel` is called only if the request has to be held or forwarded.
    pub async fn at_leader<F: Future<Output: IntoResponse>>(
        &self,
        parcel: impl FnOnce() -> (Sender, Bytes),
        here: impl Fn() -> F,
    ) -> Response {
        let Some(standing) = self.app.bell.process().gate.standing() else {
            return here().await.into_response();
        };
        if self.app.bell.is_leader()
            && let Ok(answer) = judge(here().await.into_response())
        {
            return answer;
        }
        let (sender, body) = parcel();
        let Ok(_room) = self.app.peers.room.try_acquire_many(body.len().max(MIN_ROOM) as u32) else {
            return Problem::new(Code::Overloaded, "too many requests are on their way to the leader")
                .into_response();
        };
        let out_of_time = async {
            self.app.bell.process().draining.cancelled().await;
            sleep(self.app.bell.drain_timeout() + self.app.peers.hold).await;
        };
        tokio::select! {
            answer = self.persist(standing, &sender, &body, here) => answer,
            () = out_of_time => {
                Problem::new(Code::ShuttingDown, "this replica stopped before the leader had answered")
                    .into_response()
            }
        }
    }

    /// Tries until a leader answers, or the time to hold a request is up.
    async fn persist<F: Future<Output: IntoResponse>>(
        &self,
        mut standing: watch::Receiver<Standing>,
        sender: &Sender,
        body: &Bytes,
        here: impl Fn() -> F,
    ) -> Response {
        let (hold, drain) = (self.app.peers.hold, self.app.bell.drain_timeout());
        let mut held: Option<(Instant, Instant)> = None;
        loop {
            let other = standing.borrow_and_update().other_leader().cloned();
            let tried = match other {
                _ if self.app.bell.is_leader() => judge(here().await.into_response()),
                None => Err(Miss::Other("no replica leads".into())),
                Some(leader) => self.forward(&leader, standing.clone(), sender, body).await,
            };
            let miss = match tried {
                Ok(answer) => return answer,
                Err(miss) => miss,
            };
            let now = Instant::now();
            let (since, until) = held.get_or_insert((now, now + hold));
            let why = match miss {
                Miss::Draining => {
                    *until = now.min(*since + drain) + hold;
                    "the leader is shutting down".to_owned()
                }
                Miss::Other(why) => why,
            };
            if now >= *until {
                tracing::warn!(why, "cannot get a request to the leader");
                return Problem::new(Code::NoLeader, format!("no leader took the request in time: {why}"))
                    .into_response();
            }
            // Once the election is over for this process, the Lease brings no more news.
            _ = timeout(RETRY_PAUSE, standing.changed()).await;
        }
    }

    async fn forward(
        &self,
        leader: &Leader,
        mut standing: watch::Receiver<Standing>,
        sender: &Sender,
        body: &Bytes,
    ) -> Result<Response, Miss> {
        let (Some(notary), Some(url)) = (&self.app.peers.notary, &leader.url) else {
            let why = "another replica leads, and forwarding needs a peer key and its advertised URL";
            return Ok(Problem::new(Code::NoLeader, why).into_response());
        };
        let send = async {
            let (client, base) = self.app.peers.link.to(url).await?;
            let (method, path) = (&self.method, self.uri.path_and_query().map_or("", |path| path.as_str()));
            let base = base.as_str().trim_end_matches('/');
            let url = url::Url::parse(&format!("{base}{path}"))?;
            // Parsing may escape more of the path, and it is the result that the leader sees.
            let path = url.as_str().strip_prefix(base).ok_or("the path leaves the leader's URL")?;
            let voucher = Voucher::new(sender.clone(), &leader.holder, body, Timestamp::now());
            let voucher = notary.sign(&voucher, method, path)?;
            let mut headers = trace::headers();
            headers
                .extend(self.request_id.clone().map(|id| (header::HeaderName::from_static(REQUEST_ID), id)));
            let request =
                client.request(method.clone(), url).headers(headers).header(voucher::HEADER, voucher);
            let answer = request.body(body.clone()).send().await.map_err(reqwest::Error::without_url)?;
            if answer.status() == StatusCode::UNAUTHORIZED {
                let problem = outbound::read_body(answer, MAX_REFUSAL_BYTES).await?;
                let problem: Value = serde_json::from_slice(&problem).unwrap_or_default();
                return Err(problem["detail"].as_str().unwrap_or("it answered 401").into());
            }
            Ok::<_, tower::BoxError>(answer)
        };
        let deposed = async {
            let holds =
                |standing: &Standing| standing.leader.as_ref().is_some_and(|now| now.holder == leader.holder);
            _ = standing.wait_for(|standing| !holds(standing)).await;
            sleep(LAST_WORDS).await;
        };
        let failed = |why: &str| Err(Miss::Other(format!("forwarding to {} failed: {why}", leader.holder)));
        tokio::select! {
            sent = timeout(self.wait + ANSWER_TIMEOUT, send) => match sent {
                Ok(Ok(answer)) => judge(passed_on(answer)),
                Ok(Err(error)) => failed(&with_tls_advice(error_chain(&*error))),
                Err(_) => failed("it did not answer"),
            },
            () = deposed => failed("it lost the Lease"),
        }
    }
}

/// Tells the answers that are the caller's from those that only say that the leader is changing.
fn judge(answer: Response) -> Result<Response, Miss> {
    let is =
        |code: Code| answer.headers().get(problem::CODE_HEADER).is_some_and(|name| name == code.facts().0);
    if is(Code::ShuttingDown) {
        Err(Miss::Draining)
    } else if is(Code::NoLeader) || is(Code::Interrupted) {
        Err(Miss::Other("the leader stepped down".into()))
    } else {
        Ok(answer)
    }
}

fn passed_on(answer: reqwest::Response) -> Response {
    let (status, mut headers) = (answer.status(), HeaderMap::new());
    for name in [header::CONTENT_TYPE, header::LOCATION, header::RETRY_AFTER, problem::CODE_HEADER] {
        headers.extend(answer.headers().get(&name).cloned().map(|value| (name, value)));
    }
    (status, headers, Body::new(reqwest::Body::from(answer))).into_response()
}
