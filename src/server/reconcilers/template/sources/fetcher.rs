//! Fetching every page of one source. Either all of them arrive, or the fetch fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use http::header::{IF_NONE_MATCH, LINK};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use jiff::Timestamp;
use reqwest::redirect::Policy;
use url::Url;

use super::content::{Content, Format};
use super::link::{self, Malformed};
use super::paging::Next;
use super::request::Request;
use super::source::Source;
use crate::server::reconcilers::body;
use crate::server::reconcilers::failure::retry_delay;
use crate::server::reconcilers::kept::{ENTRY_BYTES, Key};
use crate::util::json::Fields;
use crate::util::key_pair::KeyPair;
use crate::util::outbound::root_cause;
use crate::util::{MemoryBudget, Reservation};

const MAX_REDIRECTS: usize = 5;
/// GitHub and GitLab give no more, whatever `per_page` asks for.
const LARGEST_PER_PAGE: usize = 100;

pub(super) struct Fetcher {
    /// Its paging reads no more of a page than it takes to count the items.
    source: Source,
    /// The settings that can change what a request gives.
    settings: String,
    client: reqwest::Client,
    identity: Option<Arc<KeyPair>>,
    timed_out: AtomicBool,
}

#[derive(Clone)]
pub(super) struct Page {
    request: Key,
    /// Only if it vouches for the whole page.
    etag: Option<HeaderValue>,
    /// After redirects.
    location: Url,
    pub link: Result<Option<String>, Malformed>,
    pub content: Content,
    memory: Arc<Reservation>,
}

/// Never holds the URL, a header's value or any of the answer.
#[derive(Default)]
pub(super) struct FetchError {
    pub reason: String,
    pub status: Option<StatusCode>,
    pub retry_at: Option<Instant>,
}

/// What the requests of one fetch share.
pub(super) struct Context {
    pub budget: MemoryBudget,
    pub trace: HeaderMap,
}

impl From<String> for FetchError {
    fn from(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }
}

impl Page {
    pub fn bytes(&self) -> usize {
        let link = self.link.iter().flatten().map(String::len).sum::<usize>();
        let etag = self.etag.as_ref().map_or(0, HeaderValue::len);
        ENTRY_BYTES + self.location.as_str().len() + link + etag + self.memory.bytes()
    }
}

impl Fetcher {
    /// Fails if a file that the source names cannot be used.
    pub fn new(mut source: Source) -> Result<Self, String> {
        source.request.check_files()?;
        // Staying with one origin is what keeps the credentials from anyone else.
        let redirects = Policy::custom(|attempt| match attempt.previous() {
            earlier if earlier.len() > MAX_REDIRECTS => attempt.error("too many redirects"),
            [first, ..] if first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.error("it redirects to another host, port or scheme"),
        });
        let (builder, identity) = source.tls.client_builder(source.request.url.is_loopback())?;
        let client = builder.redirect(redirects).referer(false).build().map_err(root_cause)?;
        source.paging.iter_mut().for_each(|paging| paging.items.narrow_to(Fields::NONE.of_each()));
        let Source { tls, format, timeout, max_bytes, optional, .. } = &source;
        let paging = source.paging.as_ref().map(|paging| paging.fingerprint());
        let settings = format!("{:?}", (tls, format, paging, timeout, max_bytes, optional));
        Ok(Self { source, settings, client, identity, timed_out: AtomicBool::new(false) })
    }

    pub fn key(&self, request: &Request) -> Key {
        let identity = self.identity.as_ref().map(|identity| identity.current());
        let certificate = identity.as_ref().and_then(|identity| identity.cert.first());
        request.key(&[self.settings.as_bytes(), certificate.map_or(&[], |it| it.as_ref())])
    }

    /// Whether the last request to end got no answer in time.
    pub fn hangs(&self) -> bool {
        self.timed_out.load(Ordering::Relaxed)
    }

    /// No pages stand for the 404 of an optional source. Those `known` from before are asked for conditionally.
    pub async fn fetch(
        &self,
        first: Request,
        known: &[Page],
        context: &Context,
    ) -> Result<Vec<Page>, FetchError> {
        let mut pages = Vec::new();
        match self.follow(first, known, context, &mut pages).await {
            Ok(()) => Ok(pages),
            Err(error) if !pages.is_empty() => {
                Err(FetchError { reason: format!("page {}: {}", pages.len() + 1, error.reason), ..error })
            }
            Err(error) if self.source.optional && error.status == Some(StatusCode::NOT_FOUND) => Ok(pages),
            Err(error) => Err(error),
        }
    }

    async fn follow(
        &self,
        mut request: Request,
        known: &[Page],
        context: &Context,
        pages: &mut Vec<Page>,
    ) -> Result<(), FetchError> {
        let Some(paging) = &self.source.paging else {
            pages.push(self.page(&request, known, context).await?);
            return Ok(());
        };
        let (mut bytes, mut full_count) = (0, asked_count(&request.url));
        loop {
            let (key, limit) = (self.key(&request), self.source.max_bytes);
            if let Some(same) = pages.iter().position(|page| page.request == key) {
                return Err(format!("it is page {} again", same + 1).into());
            }
            if pages.len() == paging.max_pages {
                return Err(format!("there are more than {} pages; see `maxPages`", pages.len()).into());
            }
            let mut page = self.page(&request, known, context).await?;
            bytes += page.content.len();
            if bytes > limit {
                return Err(format!("the pages together are larger than {limit} bytes; see `maxSize`").into());
            }
            let link = match &page.link {
                Err(error) if paging.next == Next::Link => return Err(error.to_string().into()),
                link => link.clone().unwrap_or_default(),
            };
            let scratch = &mut context.budget.for_payload();
            scratch.beside = bytes;
            let count = paging.items(&page.content, scratch).await?.len();
            let next = paging.next(&request, &page.location, link.as_deref(), &page.content, scratch).await?;
            // A full last page gains a link with no change to its body, and a 304 need not mention that.
            if paging.next == Next::Link && next.is_none() && count >= full_count.max(1) {
                page.etag = None;
            }
            pages.push(page);
            let Some(next) = next else { return Ok(()) };
            (request, full_count) = (next, count);
        }
    }

    async fn page(&self, request: &Request, known: &[Page], context: &Context) -> Result<Page, FetchError> {
        let timeout = self.source.timeout;
        let page = tokio::time::timeout(timeout, self.exchange(request, known, context)).await;
        self.timed_out.store(page.is_err(), Ordering::Relaxed);
        page.unwrap_or_else(
            |_| Err(format!("timed out after {}", humantime::format_duration(timeout)).into()),
        )
    }

    async fn exchange(
        &self,
        request: &Request,
        known: &[Page],
        context: &Context,
    ) -> Result<Page, FetchError> {
        let key = self.key(request);
        let known = known.iter().find(|page| page.request == key && page.etag.is_some());
        let mut headers = context.trace.clone();
        headers.extend([body::accept_gzip()]);
        headers.extend(request.headers.clone());
        headers.extend(known.and_then(|known| Some((IF_NONE_MATCH, known.etag.clone()?))));
        let mut builder = self.client.request(request.method.clone(), request.url.clone()).headers(headers);
        if let Some(body) = request.encoded_body()? {
            builder = builder.body(body);
        }
        let response = builder.send().await.map_err(root_cause)?;
        let (status, headers) = (response.status(), response.headers());
        let link = link::next_in(headers);
        if let (StatusCode::NOT_MODIFIED, Some(known)) = (status, known) {
            let link = if headers.contains_key(LINK) { link } else { known.link.clone() };
            return Ok(Page { link, ..known.clone() });
        }
        if !status.is_success() {
            let retry_at = retry_delay(headers, Timestamp::now()).map(|delay| Instant::now() + delay);
            return Err(FetchError {
                reason: format!("the answer was {status}"),
                status: Some(status),
                retry_at,
            });
        }
        let format = self.source.format.or_else(|| Format::declared(headers, &request.url));
        let etag = body::etag_in(headers).filter(|_| request.method == Method::GET);
        let (location, mut memory) = (response.url().clone(), context.budget.for_payload());
        let body = body::read(response, self.source.max_bytes, self.source.timeout, &mut memory).await?;
        let content = Content::parse(body, format, &mut memory).await?;
        Ok(Page { request: key, etag, location, link, content, memory: Arc::new(memory) })
    }
}

/// How many items fill the first page, or 0 if the URL does not say.
fn asked_count(url: &Url) -> usize {
    let asked =
        url.query_pairs().find(|(name, _)| name == "per_page").and_then(|(_, count)| count.parse().ok());
    asked.unwrap_or(0).min(LARGEST_PER_PAGE)
}
