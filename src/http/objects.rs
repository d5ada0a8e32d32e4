//! The routes that serve cached objects. Their JSON is copied out, never decoded.

use std::{collections::BTreeMap, convert::Infallible};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    App,
    auth::{Caller, Right},
    etag,
    input::{self, CachePath, ObjectPath, Path, Query},
    problem::{Code, Problem},
};
use crate::{Cursor, cache::Cache};

/// A list is unpacked as it is sent, so much at a time, whatever its length.
const CHUNK_BYTES: usize = 96 * 1024;
/// With room for the item that crosses the line, and below the size at which malloc maps fresh pages.
const CHUNK_CAPACITY: usize = 120 * 1024;

/// A Kubernetes object, as it is in the cluster but for `managedFields` and a Secret's values.
#[derive(Serialize, ToSchema)]
#[schema(value_type = BTreeMap<String, serde_json::Value>)]
pub(super) struct KubernetesObject(BTreeMap<String, serde_json::Value>);

/// A list in the shape of the Kubernetes API's.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ObjectList {
    #[schema(examples("example.com/v1"))]
    api_version: String,
    #[schema(examples("AppList"))]
    kind: String,
    metadata: ListMetadata,
    /// By namespace and name.
    items: Vec<KubernetesObject>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ListMetadata {
    /// Empty for a cache of several namespaces, which has no single version.
    resource_version: String,
    /// Gives the next page; absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    r#continue: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ListQuery {
    /// Only the objects in this namespace.
    namespace: Option<String>,
    /// Only the objects whose labels match, as for `kubectl -l`.
    label_selector: Option<String>,
    /// The most objects on the page. Without it, or with 0, the list comes whole.
    limit: Option<u32>,
    /// `metadata.continue` of the page before. Repeat the other parameters.
    #[serde(rename = "continue")]
    token: Option<String>,
}

/// Whether a cache's objects can be served, to a caller who has the right to them.
pub(super) fn servable(cache: &Cache) -> Result<(), Problem> {
    if !cache.is_exposed() {
        return Err(Problem::new(
            Code::NotExposed,
            format!("the cache {} has `expose: false`", cache.name()),
        ));
    }
    Ok(cache.complete()?)
}

pub(super) fn cursor(text: Option<&str>) -> Result<Option<Cursor>, Problem> {
    Ok(text.filter(|text| !text.is_empty()).map(str::parse).transpose()?)
}

/// A JSON object whose last member is `items`. `frame` is that object with no item.
pub(super) fn with_items<T: Send + 'static>(
    frame: &impl Serialize,
    items: Vec<T>,
    write: fn(&T, &mut Vec<u8>),
) -> Response {
    let mut opening = serde_json::to_vec(frame).unwrap_or_default();
    let mut closing = Some(opening.split_off(opening.len().saturating_sub("]}".len())));
    let mut items = items.into_iter().enumerate();
    let chunks = std::iter::from_fn(move || {
        closing.as_ref()?;
        let mut chunk = std::mem::take(&mut opening);
        if items.len() > 0 {
            chunk.reserve(CHUNK_CAPACITY);
        }
        while chunk.len() < CHUNK_BYTES {
            let Some((index, item)) = items.next() else {
                chunk.extend(closing.take()?);
                break;
            };
            if index > 0 {
                chunk.push(b',');
            }
            write(&item, &mut chunk);
        }
        Some(Ok::<_, Infallible>(chunk))
    });
    ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(futures::stream::iter(chunks)))
        .into_response()
}

/// List cached objects
///
/// The pages of one list are one snapshot, whatever changes between them.
#[utoipa::path(
    get, path = "/v1/caches/{cache}/objects", operation_id = "listObjects", tag = "caches",
    params(CachePath, ListQuery),
    responses((status = 200, description = "A page.", body = ObjectList)),
)]
pub(super) async fn list_objects(
    State(app): State<App>,
    caller: Caller,
    Path(CachePath { cache }): Path<CachePath>,
    Query(query): Query<ListQuery>,
) -> Result<Response, Problem> {
    let cache = app.cache(&cache)?;
    let filter = input::filter(query.namespace.as_deref(), query.label_selector.as_deref())?;
    caller
        .require(Right::Read {
            cache: &cache,
            verb: "list",
            namespace: filter.namespace.as_deref(),
            name: None,
        })
        .await?;
    servable(&cache)?;
    let limit = query.limit.filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize);
    let page = cache.list_page(&filter, cursor(query.token.as_deref())?.as_ref(), limit)?;

    let kind = &cache.selection.kind;
    let metadata = ListMetadata {
        resource_version: page.version.unwrap_or_default().to_string(),
        r#continue: page.next.map(|next| next.to_string()),
    };
    let frame = ObjectList {
        api_version: kind.api_version.clone(),
        kind: format!("{}List", kind.kind),
        metadata,
        items: vec![],
    };
    Ok(with_items(&frame, page.items, |entry, out| entry.append_public_json(out)))
}

/// Read a cached object
#[utoipa::path(
    get, path = "/v1/caches/{cache}/objects/{namespace}/{name}", operation_id = "getObject", tag = "caches",
    params(CachePath, ObjectPath, ("If-None-Match" = Option<String>, Header, nullable = false, description = "An earlier `ETag`.")),
    responses(
        (status = 200, description = "The object.", body = KubernetesObject, headers(("ETag" = String, description = "Changes with the content."))),
        (status = 304, description = "It still has that `ETag`."),
    ),
)]
pub(super) async fn get_object(
    State(app): State<App>,
    caller: Caller,
    Path(CachePath { cache }): Path<CachePath>,
    Path(object): Path<ObjectPath>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (cache, key) = (app.cache(&cache)?, object.key()?);
    caller
        .require(Right::Read {
            cache: &cache,
            verb: "get",
            namespace: key.namespace(),
            name: Some(key.name()),
        })
        .await?;
    servable(&cache)?;
    let missing = || {
        let (name, hint) = (cache.name(), cache.namespace_hint(&key));
        Problem::new(Code::ObjectNotFound, format!("the cache {name} holds no {key:?}{hint}"))
    };
    let json = cache.held(&key).ok_or_else(missing)?.public_json().into_owned();
    // The tag is of the content, which can change under one resourceVersion.
    Ok(etag::answer(&headers, "application/json", json.into()))
}
