//! The route that says who leads.

use axum::{Json, extract::State};
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    App,
    auth::{Caller, Right},
    problem::Problem,
};

/// Which replica runs reconcilers, as the one that answers knows it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Leadership {
    /// Whether the replica that answers leads. Without an election it always does.
    is_leader: bool,
    /// Whether there is an election.
    election: bool,
    /// The Lease's holder. Null while it is free, and without an election.
    #[schema(examples("doorbell-6f7b9c-x2x4q_3fa81c07d2be"))]
    holder: Option<String>,
    /// When the holder took the Lease.
    since: Option<Timestamp>,
    /// What `holder` is while the replica that answers leads. Null without an election.
    identity: Option<String>,
}

/// Read who leads
#[utoipa::path(
    get, path = "/v1/leader", operation_id = "getLeader", tag = "server",
    responses((status = 200, description = "The leadership.", body = Leadership)),
)]
pub(super) async fn get_leader(State(app): State<App>, caller: Caller) -> Result<Json<Leadership>, Problem> {
    authorise(&app, &caller).await?;
    let identity = app.bell.process().gate.standing().map(|standing| standing.borrow().identity.clone());
    let leader = app.bell.leader();
    Ok(Json(Leadership {
        is_leader: app.bell.is_leader(),
        election: identity.is_some(),
        since: leader.as_ref().and_then(|leader| leader.since),
        holder: leader.map(|leader| leader.holder),
        identity,
    }))
}

/// A controller's counts mean nothing without knowing whether they are a standby's.
async fn authorise(app: &App, caller: &Caller) -> Result<(), Problem> {
    for engine in app.bell.engines() {
        if caller.may(Right::SeeController(&engine)).await? {
            return Ok(());
        }
    }
    caller.require(Right::SeeLeader).await
}
