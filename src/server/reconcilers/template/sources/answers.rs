//! The answers of all of a template's sources, for one run.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use http::StatusCode;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::fetcher::{Context, Fetcher, Page};
use super::request::{Request, RequestTemplate};
use super::sharing::{self, Fetch, Freshness};
use super::source::{Reuse, Source};
use crate::controller::Run;
use crate::server::expr::Input;
use crate::server::reconcilers::secrets::SecretValues;
use crate::util::{DEFAULT_BUDGET_BYTES, MemoryBudget, Purpose, Reservation};

/// A run keeps its worker this long, so that `concurrency` still bounds the requests to a quick source.
const WORKER_HOLD_TIME: Duration = Duration::from_millis(250);
/// What the runs that wait without a worker may hold together, in units that each cover a connection too.
static WAITING: Semaphore = Semaphore::const_new(512);
const WAITING_UNIT_BYTES: usize = 64 << 10;
/// How many of a controller's runs go on at once after such a wait. One answer may end it for hundreds.
const MAX_RESUMED: usize = 16;

/// A trigger may wait for hours in a rollout, and its runs must not go on with the answers of its first.
const MAX_SHARED_AGE: Duration = Duration::from_secs(60);

/// Never holds the URL's query or userinfo, a header's value or any of the answer.
#[derive(Debug, thiserror::Error)]
#[error("source `{name}`: {reason}")]
pub(crate) struct SourceError {
    pub name: String,
    reason: String,
    pub retry_after: Option<Duration>,
    /// Whether the source turned down the credentials.
    denied: bool,
}

/// Makes a request from the answers so far.
type Fill<'a> = dyn Fn(&RequestTemplate, &BTreeMap<String, Input>) -> Result<Request, String> + Sync + 'a;

pub(crate) struct Sources {
    all: Vec<(String, Source)>,
    fetchers: BTreeMap<String, Arc<Fetcher>>,
    /// Answers that stand in for the others.
    given: BTreeMap<String, Input>,
    resumed: Semaphore,
}

/// They count against the memory budget until this is dropped.
pub(crate) struct Answers<'a> {
    pub values: BTreeMap<String, Input>,
    _memory: Reservation,
    _turn: Option<SemaphorePermit<'a>>,
}

/// One run's way through the sources.
struct Gathering<'a> {
    sources: &'a Sources,
    run: Option<&'a Run>,
    budget: MemoryBudget,
    fill: &'a Fill<'a>,
    /// What the run holds besides its answers.
    held_bytes: usize,
    /// Its place among the runs that wait without a worker, once it has needed one.
    room: Option<(SemaphorePermit<'static>, Reservation)>,
    started: Instant,
    /// When the fetch that each source was given had been requested.
    used: BTreeMap<&'a str, Instant>,
    /// The same, for those that must be fetched anew.
    refused: BTreeMap<&'a str, Instant>,
}

impl SourceError {
    fn new(name: &str, reason: impl ToString) -> Self {
        Self { name: name.to_owned(), reason: reason.to_string(), retry_after: None, denied: false }
    }
}

impl Sources {
    /// Fails if a file that a source names cannot be used.
    pub(crate) fn new(all: &[(String, Source)], given: BTreeMap<String, Input>) -> Result<Self, SourceError> {
        let fetchers = all.iter().filter(|(name, _)| !given.contains_key(name)).map(|(name, source)| {
            let fetcher = Fetcher::new(source.clone()).map_err(|reason| SourceError::new(name, reason))?;
            Ok((name.clone(), Arc::new(fetcher)))
        });
        Ok(Self {
            fetchers: fetchers.collect::<Result<_, _>>()?,
            all: all.to_vec(),
            given,
            resumed: Semaphore::new(MAX_RESUMED),
        })
    }

    /// Fetches each source as soon as those that it needs have answered. Secret answers go into `secrets`.
    pub(crate) async fn fetch(
        &self,
        run: Option<&Run>,
        fill: &Fill<'_>,
        held_bytes: usize,
        secrets: &mut SecretValues,
    ) -> Result<Answers<'_>, SourceError> {
        let budget = run.map_or_else(|| MemoryBudget::new(DEFAULT_BUDGET_BYTES), |run| run.budget().clone());
        let (used, refused) = Default::default();
        let mut gathering = Gathering {
            sources: self,
            run,
            budget,
            fill,
            held_bytes,
            room: None,
            started: Instant::now(),
            used,
            refused,
        };
        let (values, memory) = match gathering.gather(secrets).await {
            Err(error) if error.denied && gathering.refuse_logins_of(&error.name) => {
                gathering.gather(secrets).await?
            }
            answers => answers?,
        };
        let _turn = match run.filter(|_| gathering.room.is_some()) {
            Some(run) => run.without_worker(self.resumed.acquire()).await.ok(),
            None => None,
        };
        Ok(Answers { values, _memory: memory, _turn })
    }
}

impl<'a> Gathering<'a> {
    async fn gather(
        &mut self,
        secrets: &mut SecretValues,
    ) -> Result<(BTreeMap<String, Input>, Reservation), SourceError> {
        let Sources { all, fetchers, given, .. } = self.sources;
        let (mut values, mut memory) = (given.clone(), self.budget.for_payload());
        let (mut unasked, asked): (Vec<_>, Vec<_>) =
            all.iter().partition(|(name, _)| fetchers.contains_key(name));
        asked.iter().filter(|(_, source)| source.secret).for_each(|(name, _)| note(&given[name], secrets));
        let (mut pending, mut awaited) = (FuturesUnordered::new(), Vec::new());
        loop {
            let is_ready = |(_, source): &mut &(String, Source)| {
                source.needs.iter().all(|name| values.contains_key(name))
            };
            for (name, source) in unasked.extract_if(.., is_ready) {
                let request =
                    (self.fill)(&source.request, &values).map_err(|reason| SourceError::new(name, reason))?;
                let shown = shown(source, &request);
                let context = Context {
                    budget: self.budget.clone(),
                    trace: self.run.map(Run::trace_headers).unwrap_or_default(),
                };
                let fetch = sharing::fetch(&fetchers[name], request, self.freshness(name, source), context);
                pending.push(fetch.map(move |fetch| (name, source, shown, fetch)));
                awaited.push(name);
            }
            let hanging = awaited.iter().find(|name| fetchers[**name].hangs());
            let Some((name, source, shown, fetch)) = self.wait(pending.next(), hanging.copied()).await?
            else {
                return Ok((values, memory));
            };
            awaited.retain(|other| *other != name);
            self.used.insert(name, fetch.requested_at);
            let pages = pages_of(&fetch, name, &shown)?;
            if let (true, [Page { link: Ok(Some(_)), .. }]) = (source.warns_of_pages, pages) {
                let advice = "set `paginate: link` to read them, or `paginate: none`";
                let warning = format!("source `{name}`: {shown} has more pages than the first; {advice}");
                match self.run {
                    Some(run) => run.warn("MorePages", warning),
                    None => tracing::warn!("{warning}"),
                }
            }
            let value = decode(source, pages, &mut memory).await;
            let value = value.map_err(|reason| SourceError::new(name, format!("{shown}: {reason}")))?;
            if source.secret {
                note(&value, secrets);
            }
            values.insert(name.clone(), value);
        }
    }

    fn freshness(&self, name: &str, source: &Source) -> Freshness {
        let triggered_at = self.run.and_then(Run::triggered_at);
        let oldest = self.started.checked_sub(MAX_SHARED_AGE);
        Freshness {
            since: triggered_at.map_or(self.started, |at| at.max(oldest.unwrap_or(at))),
            max_age: source.max_age.filter(|_| triggered_at.is_none() || source.reuse == Reuse::Always),
            pauses: triggered_at.is_none(),
            newer_than: self.refused.get(name).copied(),
        }
    }

    /// Whether the source that was denied used any kept answer, which may be a login that has expired.
    fn refuse_logins_of(&mut self, denied: &str) -> bool {
        let sources = &self.sources.all;
        let needs = sources.iter().filter(|(name, _)| name == denied).flat_map(|(_, source)| &source.needs);
        let logins = needs.filter_map(|name| self.used.get_key_value(name.as_str()));
        self.refused.extend(logins.filter(|(_, requested_at)| **requested_at < self.started));
        if self.refused.is_empty() {
            return false;
        }
        self.refused.extend(self.used.get_key_value(denied));
        true
    }

    /// A run that waits for long gives up its worker. If too many do, one whose source is `hanging` fails.
    async fn wait<T>(
        &mut self,
        next: impl Future<Output = T>,
        hanging: Option<&String>,
    ) -> Result<T, SourceError> {
        let mut next = pin!(next);
        let Some(run) = self.run else { return Ok(next.await) };
        let hold_time = if hanging.is_some() { Duration::ZERO } else { WORKER_HOLD_TIME };
        if let Ok(done) = tokio::time::timeout(hold_time, &mut next).await {
            return Ok(done);
        }
        let units = u32::try_from(self.held_bytes / WAITING_UNIT_BYTES + 1).unwrap_or(u32::MAX);
        self.room = self.room.take().or_else(|| {
            WAITING
                .try_acquire_many(units)
                .ok()
                .zip(self.budget.try_reserve(Purpose::Payload, self.held_bytes).ok())
        });
        match (&self.room, hanging) {
            (Some(_), _) => Ok(run.without_worker(next).await),
            (None, Some(name)) => {
                Err(SourceError::new(name, "it does not answer, and too many runs wait already"))
            }
            (None, None) => Ok(next.await),
        }
    }
}

fn shown(source: &Source, request: &Request) -> String {
    let path = if source.has_private_path { "/…" } else { request.url.path() };
    format!("{} {}{path}", request.method, request.url.origin().ascii_serialization())
}

fn pages_of<'a>(fetch: &'a Fetch, name: &str, shown: &str) -> Result<&'a [Page], SourceError> {
    fetch.pages.as_deref().map_err(|error| SourceError {
        retry_after: error.retry_at.map(|end| end.saturating_duration_since(Instant::now())),
        // Vault answers 403 to a token that has expired, and GitHub to a quota that is spent.
        denied: match error.status {
            Some(StatusCode::FORBIDDEN) => error.retry_at.is_none(),
            status => status == Some(StatusCode::UNAUTHORIZED),
        },
        ..SourceError::new(name, format!("{shown}: {}", error.reason))
    })
}

async fn decode(source: &Source, pages: &[Page], memory: &mut Reservation) -> Result<Input, String> {
    memory.beside = pages.iter().map(Page::bytes).sum();
    match (&source.paging, pages) {
        (_, []) => Ok(Input::Json(Value::Null)),
        (None, [page, ..]) => page.content.decode(&source.parts_read, memory).await,
        (Some(paging), _) => {
            let mut all = Vec::new();
            for page in pages {
                all.extend(paging.items(&page.content, memory).await?);
            }
            Ok(Input::Json(all.into()))
        }
    }
}

fn note(answer: &Input, secrets: &mut SecretValues) {
    match answer {
        Input::Json(value) => secrets.note_answer(value),
        Input::Bytes(bytes) => secrets.note_answer(&STANDARD.encode(bytes).into()),
    }
}
