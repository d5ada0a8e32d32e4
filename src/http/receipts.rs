//! The routes that read receipts.

use std::{collections::BTreeSet, time::Duration};

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    App,
    auth::{Caller, Right},
    forward::Relay,
    input::{Path, Query, WaitQuery},
    problem::{Code, Problem},
};
use crate::{Accepted, ObjectState, Receipt, ReceiptObject, ReceiptState, queue::NoReceipt};

const RECENT: usize = 50;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ReceiptPath {
    /// The receipt's id.
    #[param(example = "5c1f09a3d27be640-17")]
    id: String,
}

/// Recent receipts, newest first.
#[derive(Serialize, ToSchema)]
pub(super) struct ReceiptList {
    items: Vec<ReceiptSummary>,
}

/// A receipt, with one of its objects.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ReceiptSummary {
    id: String,
    controller: String,
    /// `pending`, `succeeded` or `failed`. More states may be added.
    #[schema(value_type = String)]
    state: ReceiptState,
    accepted_at: Timestamp,
    /// How many objects were triggered.
    matched: usize,
    /// The first that failed, or else the first of all. Absent if nothing matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    object: Option<ReceiptObject>,
}

/// Read a receipt
///
/// The answer is 200 whatever the receipt's state, also when `wait` runs out.
#[utoipa::path(
    get, path = "/v1/receipts/{id}", operation_id = "getReceipt", tag = "triggers",
    params(ReceiptPath, WaitQuery),
    responses((status = 200, description = "The receipt as it stands.", body = Receipt)),
)]
pub(super) async fn get_receipt(
    State(app): State<App>,
    caller: Caller,
    Path(ReceiptPath { id }): Path<ReceiptPath>,
    Query(WaitQuery { wait }): Query<WaitQuery>,
    relay: Relay,
) -> Response {
    let here = || receipt(&app, &caller, &id, wait);
    // A replica that used to lead still has its own.
    let is_own = app.bell.process().receipts.lock().find(&id, Timestamp::now()).is_ok();
    if is_own { here().await.into_response() } else { relay.read(&caller, here).await }
}

async fn receipt(
    app: &App,
    caller: &Caller,
    id: &str,
    wait: Option<Duration>,
) -> Result<Json<Receipt>, Problem> {
    let found = app.bell.process().receipts.lock().find(id, Timestamp::now());
    let accepted = found.map_err(|missing| match missing {
        NoReceipt::Unknown => Problem::new(Code::UnknownReceipt, format!("no receipt has the id {id:?}")),
        NoReceipt::Expired => {
            Problem::new(Code::ReceiptExpired, "the receipt has expired, or is from an earlier process")
        }
    })?;
    // A receipt with no objects tells of none, and its holder may have rights in one namespace only.
    if !accepted.0.tickets.is_empty() && !may_read(app, caller, &accepted).await? {
        return Err(Problem::new(Code::Forbidden, "the caller has no right to the objects of this receipt"));
    }
    let Some(wait) = wait else { return Ok(Json(accepted.receipt())) };
    let _place = app.waiter()?;
    Ok(Json(accepted.wait(wait).await))
}

/// List recent receipts
///
/// Those of the last 50 that the caller may read.
#[utoipa::path(
    get, path = "/v1/receipts", operation_id = "listReceipts", tag = "triggers",
    responses((status = 200, description = "The receipts.", body = ReceiptList)),
)]
pub(super) async fn list_receipts(State(app): State<App>, caller: Caller, relay: Relay) -> Response {
    relay.read(&caller, || recent_receipts(&app, &caller)).await
}

async fn recent_receipts(app: &App, caller: &Caller) -> Result<Json<ReceiptList>, Problem> {
    let recent: Vec<_> = app.bell.process().receipts.lock().newest_first().take(RECENT).cloned().collect();
    let mut items = Vec::new();
    for accepted in recent {
        if may_read(app, caller, &accepted).await? {
            items.push(summary(&accepted));
        }
    }
    Ok(Json(ReceiptList { items }))
}

async fn may_read(app: &App, caller: &Caller, Accepted(record): &Accepted) -> Result<bool, Problem> {
    let engine = &*app.engine(&record.controller)?;
    let name = if let [only] = record.tickets.as_slice() { Some(only.key.name()) } else { None };
    let namespaces: BTreeSet<_> = record.tickets.iter().map(|ticket| ticket.key.namespace()).collect();
    for namespace in if namespaces.is_empty() { [None].into() } else { namespaces } {
        if !caller.may(Right::Follow { engine, namespace, name }).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn summary(accepted: &Accepted) -> ReceiptSummary {
    let tickets = &accepted.0.tickets;
    let failed =
        tickets.iter().find(|ticket| matches!(ticket.state(), ObjectState::Failed | ObjectState::NotFound));
    ReceiptSummary {
        id: accepted.id(),
        controller: accepted.0.controller.to_string(),
        state: accepted.state(),
        accepted_at: accepted.0.accepted_at,
        matched: tickets.len(),
        object: failed.or(tickets.first()).map(|ticket| ticket.report()),
    }
}
