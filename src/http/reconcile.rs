//! The routes that trigger.

use std::{collections::BTreeSet, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{FromRequestParts, OriginalUri, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use utoipa::ToSchema;

use super::{
    App,
    auth::{Caller, Right},
    forward::Relay,
    input::{self, ControllerPath, ObjectPath, Path, Query, WaitQuery},
    problem::{Code, Problem},
};
use crate::{
    Accepted, Cause, ObjectState, Receipt, ReceiptState,
    cache::{Filter, ObjectKey},
    controller::Engine,
};

const MAX_BODY_BYTES: usize = 1 << 20;
/// How long an answer waits for `annotate`'s writes.
pub(super) const WRITING_PATIENCE: Duration = Duration::from_secs(60);
const MAX_NAMED_OBJECTS: usize = 10_000;

/// Which objects to trigger. Give exactly one of `objects`, `labelSelector` and `all`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(examples(json!({"labelSelector": "tier=web", "namespace": "default"})))]
struct ReconcileRequest {
    /// These objects.
    #[schema(min_items = 1, max_items = 10_000)]
    objects: Option<Vec<ObjectName>>,
    /// The objects whose labels match, as for `kubectl -l`.
    #[schema(min_length = 1, examples("tier=web"))]
    label_selector: Option<String>,
    /// Every object, if true.
    all: Option<bool>,
    /// Narrows `labelSelector` or `all` to one namespace.
    #[schema(min_length = 1, examples("default"))]
    namespace: Option<String>,
}

/// Names one object.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `namespace` and `name`")]
struct ObjectName {
    /// Left out, or `-`, for a cluster-scoped object.
    #[schema(examples("default"))]
    namespace: Option<String>,
    /// The object's name.
    #[schema(min_length = 1, examples("shop"))]
    name: String,
}

enum Targets {
    Named(Vec<ObjectKey>),
    Matching(Filter),
}

/// Trigger one object
///
/// Runs the object next. Any body is ignored. With `wait`, the answer tells how the run went: it is a
/// run that started after this request and saw the object at least as new as it is now.
#[utoipa::path(
    post, path = "/v1/reconcile/{controller}/{namespace}/{name}", operation_id = "reconcile", tag = "triggers",
    params(ControllerPath, ObjectPath, WaitQuery),
    responses(
        (status = 200, description = "With `wait`: the run succeeded.", body = Receipt, headers(("Location" = String, description = "The receipt."))),
        (status = 202, description = "Accepted.", body = Receipt, headers(("Location" = String, description = "The receipt."))),
    ),
)]
pub(super) async fn reconcile(
    State(app): State<App>,
    caller: Caller,
    Path(ControllerPath { controller }): Path<ControllerPath>,
    Path(object): Path<ObjectPath>,
    relay: Relay,
    reply: Reply,
    body: Body,
) -> Result<Response, Problem> {
    let (engine, key) = (app.engine(&controller)?, object.key()?);
    caller
        .require(Right::Trigger { engine: &engine, namespace: key.namespace(), name: Some(key.name()) })
        .await?;
    input::read_body(body, 0).await?;
    let here = || async {
        let accepted = engine.trigger_one(key.clone(), Cause::Trigger).await?;
        Ok::<_, Problem>(reply.to(&caller, &engine, accepted).await)
    };
    Ok(relay.trigger(&caller, Bytes::new(), here).await)
}

/// Trigger many objects
///
/// Runs objects given by name, by label or all at once, with one receipt. They go before changes, but
/// do not hold up a trigger for a single object.
#[utoipa::path(
    post, path = "/v1/reconcile/{controller}", operation_id = "reconcileMany", tag = "triggers",
    params(ControllerPath, WaitQuery),
    request_body = ReconcileRequest,
    responses(
        (status = 200, description = "With `wait`: every run succeeded.", body = Receipt, headers(("Location" = String, description = "The receipt."))),
        (status = 202, description = "Accepted.", body = Receipt, headers(("Location" = String, description = "The receipt."))),
    ),
)]
pub(super) async fn reconcile_many(
    State(app): State<App>,
    caller: Caller,
    Path(ControllerPath { controller }): Path<ControllerPath>,
    relay: Relay,
    reply: Reply,
    body: Body,
) -> Result<Response, Problem> {
    let engine = app.engine(&controller)?;
    let body =
        input::read_body(body, MAX_BODY_BYTES).await?.ok_or_else(|| input::too_large(MAX_BODY_BYTES))?;
    let targets = input::json::<ReconcileRequest>(&body)?.targets(&engine)?;
    let namespaces = match &targets {
        Targets::Named(keys) => keys.iter().map(ObjectKey::namespace).collect(),
        Targets::Matching(filter) => BTreeSet::from([filter.namespace.as_deref()]),
    };
    for namespace in namespaces {
        caller.require(Right::Trigger { engine: &engine, namespace, name: None }).await?;
    }
    let here = || async {
        let accepted = match &targets {
            Targets::Named(keys) => engine.trigger_named(keys.clone(), Cause::Trigger).await?,
            Targets::Matching(filter) => engine.trigger_matching(filter, Cause::Trigger).await?,
        };
        Ok::<_, Problem>(reply.to(&caller, &engine, accepted).await)
    };
    Ok(relay.trigger(&caller, body.into(), here).await)
}

impl ReconcileRequest {
    fn targets(self, engine: &Engine) -> Result<Targets, Problem> {
        let namespace = self.namespace.as_deref();
        match namespace {
            // As with an empty selector: it would widen the trigger to every namespace.
            Some("") => return Err(invalid("`namespace` is empty; leave it out to mean every namespace")),
            Some("-") if is_namespaced(engine) => {
                return Err(invalid("`namespace` is `-`, but objects of this kind have a namespace"));
            }
            _ => {}
        }
        match (self.objects, self.label_selector, self.all.unwrap_or(false)) {
            (Some(objects), None, false) if namespace.is_none() => {
                named(&objects, engine).map(Targets::Named)
            }
            (Some(_), None, false) => Err(invalid("with `objects`, give each object its own `namespace`")),
            (None, Some(selector), false) => match input::filter(namespace, Some(&selector))? {
                // Most likely an unset variable, which must not trigger everything.
                filter if filter.labels.selects_all() => Err(Problem::new(
                    Code::InvalidSelector,
                    r#"labelSelector is empty; to trigger all, send {"all":true}"#,
                )),
                filter => Ok(Targets::Matching(filter)),
            },
            (None, None, true) => input::filter(namespace, None).map(Targets::Matching),
            _ => Err(invalid("give exactly one of `objects`, `labelSelector` and `all: true`")),
        }
    }
}

fn named(objects: &[ObjectName], engine: &Engine) -> Result<Vec<ObjectKey>, Problem> {
    if !(1..=MAX_NAMED_OBJECTS).contains(&objects.len()) {
        return Err(invalid(&format!(
            "`objects` takes 1 to {MAX_NAMED_OBJECTS} objects, not {}",
            objects.len()
        )));
    }
    let namespaced = is_namespaced(engine);
    let key = |(index, object): (usize, &ObjectName)| match input::object_key(
        object.namespace.as_deref(),
        &object.name,
    ) {
        Ok(key) if namespaced && key.namespace().is_none() => {
            Err(invalid(&format!("objects[{index}] lacks its namespace")))
        }
        key => key.map_err(|why| invalid(&format!("objects[{index}]: {why}"))),
    };
    objects.iter().enumerate().map(key).collect()
}

fn is_namespaced(engine: &Engine) -> bool {
    engine.primary.resource().is_some_and(|resource| resource.namespaced)
}

fn invalid(why: &str) -> Problem {
    Problem::new(Code::InvalidBody, format!("invalid body: {why}"))
}

/// How a trigger is to be answered. It is settled first, so that a refusal triggers nothing.
pub(super) struct Reply {
    wait: Option<(Duration, OwnedSemaphorePermit)>,
    /// Where the router is nested.
    prefix: String,
}

impl FromRequestParts<App> for Reply {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let Query(WaitQuery { wait }) = Query::from_request_parts(parts, app).await?;
        let whole_path = parts.extensions.get::<OriginalUri>().map(|uri| uri.path());
        let prefix = whole_path.and_then(|path| path.strip_suffix(parts.uri.path())).unwrap_or("").to_owned();
        Ok(Self { wait: wait.map(|wait| app.waiter().map(|place| (wait, place))).transpose()?, prefix })
    }
}

impl Reply {
    async fn to(&self, caller: &Caller, engine: &Engine, accepted: Accepted) -> Response {
        caller.audit(&accepted);
        let location = [(header::LOCATION, format!("{}/v1/receipts/{}", self.prefix, accepted.id()))];
        let Some((wait, _)) = self.wait else {
            if engine.settings.triggers_only {
                return once_written(accepted, location).await;
            }
            let receipt = accepted.receipt();
            // The dispatcher was woken on this thread, and would otherwise wait until the answer is sent.
            if engine.is_running_nothing() {
                tokio::task::yield_now().await;
            }
            return (StatusCode::ACCEPTED, location, Json(receipt)).into_response();
        };
        let receipt = accepted.wait(wait).await;
        let problem = match receipt.state {
            ReceiptState::Succeeded => return (location, Json(receipt)).into_response(),
            ReceiptState::Pending => {
                let wait = humantime::format_duration(wait);
                Problem::new(
                    Code::WaitTimeout,
                    format!("not every run ended within {wait}; the work goes on"),
                )
            }
            ReceiptState::Failed if receipt.matched == 0 => {
                Problem::new(Code::NothingMatched, "no object matched")
            }
            ReceiptState::Failed if accepted.is_abandoned() => {
                Problem::new(Code::Interrupted, failures(&receipt))
            }
            ReceiptState::Failed => Problem::new(Code::ReconcileFailed, failures(&receipt)),
        };
        (location, problem.with_receipt(receipt)).into_response()
    }
}

/// `annotate` would lose a trigger in a crash, so it is answered only once its writes are made.
async fn once_written(accepted: Accepted, location: [(header::HeaderName, String); 1]) -> Response {
    let acted = tokio::time::timeout(WRITING_PATIENCE, accepted.acted()).await;
    let receipt = accepted.receipt();
    let problem = match acted {
        Err(_) => Problem::new(Code::WaitTimeout, "not every object is annotated yet; the work goes on"),
        Ok(()) if accepted.is_abandoned() => Problem::new(Code::Interrupted, failures(&receipt)),
        Ok(()) if receipt.objects.iter().any(|object| object.state == ObjectState::Failed) => {
            Problem::new(Code::ReconcileFailed, failures(&receipt))
        }
        Ok(()) => return (StatusCode::ACCEPTED, location, Json(receipt)).into_response(),
    };
    (location, problem.with_receipt(receipt)).into_response()
}

/// The first failure, and how many more there are.
fn failures(receipt: &Receipt) -> String {
    let mut failed = receipt
        .objects
        .iter()
        .filter(|object| matches!(object.state, ObjectState::Failed | ObjectState::NotFound));
    let first = failed.next().map_or_else(String::new, |object| {
        let key = ObjectKey::new(object.namespace.as_deref(), &object.name);
        format!("{key}: {}", object.error.as_deref().unwrap_or("the object was not found"))
    });
    match failed.count() {
        0 => first,
        more => format!("{} of {} objects failed; first {first}", more + 1, receipt.matched),
    }
}
