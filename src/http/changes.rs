//! The change feed, in pages or as a stream.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tokio_util::sync::CancellationToken;
use utoipa::{IntoParams, ToSchema};

use super::{
    App,
    auth::{Caller, Right},
    input::{self, CachePath, Path, Query},
    objects::{KubernetesObject, cursor, servable, with_items},
    problem::Problem,
};
use crate::{
    ChangeType, Cursor, CursorError,
    cache::{Cache, Change, FeedPage, Filter},
};

pub(super) const NDJSON: &str = "application/x-ndjson";
const DEFAULT_LIMIT: usize = 500;
const MAX_LIMIT: usize = 10_000;
/// How many changes a stream unpacks at once.
const STREAM_BATCH: usize = 32;
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(10);
/// A stream ends after this long, so that its reader's rights are checked again.
const STREAM_LENGTH: Duration = Duration::from_secs(30 * 60);

/// A page of the change feed.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ChangePage {
    /// Pass this as `after` for the next page, once this one has been dealt with.
    cursor: String,
    /// Whether nothing more had happened when the page was made.
    caught_up: bool,
    items: Vec<ChangeItem>,
}

/// One change.
#[derive(Serialize, ToSchema)]
#[schema(as = Change)]
struct ChangeItem {
    /// `ADDED`, `MODIFIED` or `DELETED`. Skip any type that you do not know.
    #[schema(examples("MODIFIED"))]
    r#type: String,
    /// The new state or, for a deletion, the last one known.
    object: KubernetesObject,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ChangesQuery {
    /// A cursor from an earlier answer. Without one, the feed begins with the present objects.
    after: Option<String>,
    /// The most changes on the page: 500 unless given, and never more than 10,000.
    limit: Option<u32>,
    /// How long to wait for a change if there is none yet, such as `30s`; at most `1h`.
    #[serde(default, deserialize_with = "input::wait")]
    #[param(value_type = Option<String>)]
    wait: Option<Duration>,
    /// Only the objects in this namespace.
    namespace: Option<String>,
    /// Only the objects whose labels match. One that stops matching shows as `DELETED`.
    label_selector: Option<String>,
}

/// Follow a cache's changes
///
/// Every change comes at least once, and in order for each object; a cursor that cannot be honoured
/// gets 410, never a gap. With `Accept: application/x-ndjson` the answer is a stream of changes, a line
/// each and each with its `cursor`, with `BOOKMARK` lines between them and an `ERROR` line in place of a 410.
#[utoipa::path(
    get, path = "/v1/caches/{cache}/changes", operation_id = "listChanges", tag = "caches",
    params(CachePath, ChangesQuery),
    responses((status = 200, description = "A page.", body = ChangePage)),
)]
pub(super) async fn list_changes(
    State(app): State<App>,
    caller: Caller,
    Path(CachePath { cache }): Path<CachePath>,
    Query(query): Query<ChangesQuery>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let cache = app.cache(&cache)?;
    let filter = input::filter(query.namespace.as_deref(), query.label_selector.as_deref())?;
    caller
        .require(Right::Read {
            cache: &cache,
            verb: "watch",
            namespace: filter.namespace.as_deref(),
            name: None,
        })
        .await?;
    servable(&cache)?;
    let (cursor, draining) = (cursor(query.after.as_deref())?, app.bell.process().draining.clone());
    let mut reader = Reader { cache, filter, cursor, draining };

    if headers
        .get_all(header::ACCEPT)
        .iter()
        .any(|accept| accept.to_str().is_ok_and(|accept| accept.contains(NDJSON)))
    {
        let (place, first) = (app.waiter()?, reader.page(STREAM_BATCH, Instant::now()).await?);
        return Ok(([(header::CONTENT_TYPE, NDJSON)], stream(reader, first, place)).into_response());
    }
    let _place = query.wait.map(|_| app.waiter()).transpose()?;
    let limit =
        query.limit.filter(|limit| *limit > 0).map_or(DEFAULT_LIMIT, |limit| MAX_LIMIT.min(limit as usize));
    let page = reader.page(limit, Instant::now() + query.wait.unwrap_or_default()).await?;
    let frame = ChangePage { cursor: page.cursor.to_string(), caught_up: page.caught_up, items: Vec::new() };
    Ok(with_items(&frame, page.items, |(change, _), out| write_change(change, None, out)))
}

struct Reader {
    cache: Arc<Cache>,
    filter: Filter,
    cursor: Option<Cursor>,
    draining: CancellationToken,
}

impl Reader {
    /// The next page that has a change on it; an empty one at the deadline, or when the process stops.
    async fn page(&mut self, limit: usize, deadline: Instant) -> Result<FeedPage, CursorError> {
        let mut changes = self.cache.changes();
        loop {
            let page = self.cache.feed_page(&self.filter, self.cursor.as_ref(), limit)?;
            self.cursor = Some(page.cursor.clone());
            if !page.items.is_empty() || Instant::now() >= deadline || self.draining.is_cancelled() {
                return Ok(page);
            }
            _ = tokio::time::timeout_at(deadline, self.draining.run_until_cancelled(changes.changed())).await;
        }
    }
}

/// Nothing is read ahead, so a slow reader holds no more than its cursor.
fn stream(reader: Reader, first: FeedPage, place: OwnedSemaphorePermit) -> Body {
    let feed = Feed {
        reader,
        first: Some(first),
        marked: false,
        end: Instant::now() + STREAM_LENGTH,
        _place: place,
    };
    Body::from_stream(futures::stream::unfold(Some(feed), |feed| async {
        let mut feed = feed?;
        Some(match feed.lines().await {
            Ok(lines) => (Ok::<_, Infallible>(lines), (!feed.is_over()).then_some(feed)),
            Err(error) => {
                (Ok(format!("{}\n", json!({"type": "ERROR", "object": Problem::from(error)})).into()), None)
            }
        })
    }))
}

struct Feed {
    reader: Reader,
    first: Option<FeedPage>,
    /// Whether a bookmark has told the reader that it had caught up.
    marked: bool,
    end: Instant,
    _place: OwnedSemaphorePermit,
}

impl Feed {
    async fn lines(&mut self) -> Result<Vec<u8>, CursorError> {
        let page = match self.first.take() {
            Some(first) => first,
            None => self.reader.page(STREAM_BATCH, Instant::now() + BOOKMARK_INTERVAL).await?,
        };
        let mut lines = Vec::new();
        for (change, cursor) in &page.items {
            write_change(change, Some(cursor), &mut lines);
            lines.push(b'\n');
        }
        if page.items.is_empty() || (page.caught_up && !self.marked) {
            self.marked = true;
            let metadata = json!({"resourceVersion": self.reader.cache.bookmark().progress.resource_version});
            let bookmark = json!({"type": "BOOKMARK", "cursor": page.cursor.to_string(), "object": {"metadata": metadata}});
            lines.extend_from_slice(format!("{bookmark}\n").as_bytes());
        }
        Ok(lines)
    }

    fn is_over(&self) -> bool {
        self.reader.draining.is_cancelled() || Instant::now() >= self.end
    }
}

fn write_change(change: &Change, cursor: Option<&Cursor>, out: &mut Vec<u8>) {
    let name = match ChangeType::of(change) {
        ChangeType::Added => "ADDED",
        ChangeType::Modified => "MODIFIED",
        ChangeType::Deleted => "DELETED",
    };
    let cursor = cursor.map(|cursor| format!(r#""cursor":"{cursor}","#)).unwrap_or_default();
    out.extend_from_slice(format!(r#"{{"type":"{name}",{cursor}"object":"#).as_bytes());
    out.extend_from_slice(&change.object.public_json());
    out.push(b'}');
}
