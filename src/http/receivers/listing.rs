//! The routes that show receivers and their deliveries.

use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;

use super::{intake::ReceiverPath, journal::Record};
use crate::http::{
    App,
    auth::{Caller, Right},
    input::Path,
    problem::Problem,
};

/// The receivers whose controllers the caller may see.
#[derive(Serialize, ToSchema)]
pub(crate) struct ReceiverList {
    items: Vec<ReceiverSummary>,
}

/// Takes one sender's webhooks.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Receiver)]
struct ReceiverSummary {
    #[schema(examples("pushes"))]
    name: String,
    #[schema(examples("github"))]
    sender: String,
    /// The controller that it triggers.
    #[schema(examples("apps"))]
    controller: String,
    /// The event types that it acts on; empty for all.
    events: Vec<String>,
    /// Absent if none has come, or if the caller may not read its deliveries.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    last_delivery: Option<Record>,
}

/// Recent deliveries, newest first.
#[derive(Serialize, ToSchema)]
pub(crate) struct DeliveryList {
    items: Vec<Record>,
}

/// List the receivers
#[utoipa::path(
    get, path = "/v1/receivers", operation_id = "listReceivers", tag = "webhooks",
    responses((status = 200, description = "The receivers.", body = ReceiverList)),
)]
pub(crate) async fn list_receivers(
    State(app): State<App>,
    caller: Caller,
) -> Result<Json<ReceiverList>, Problem> {
    caller.require(Right::Browse).await?;
    let mut items = Vec::new();
    for inbox in app.receivers.inboxes.iter() {
        let (declared, engine) = (&inbox.declared, &*inbox.declared.engine);
        if caller.may(Right::SeeController(engine)).await? {
            let may_read = caller.may(Right::Inspect { engine, namespace: None, name: None }).await?;
            items.push(ReceiverSummary {
                name: declared.name.clone(),
                sender: declared.verifier.sender().to_string(),
                controller: engine.name.to_string(),
                events: declared.routing.events.clone(),
                last_delivery: inbox.journal.newest_first().into_iter().next().filter(|_| may_read),
            });
        }
    }
    Ok(Json(ReceiverList { items }))
}

/// List a receiver's deliveries
///
/// Why each matched, was ignored or was refused: this process's last 100 authentic ones, and its last 25 refusals.
#[utoipa::path(
    get, path = "/v1/receivers/{receiver}/deliveries", operation_id = "listDeliveries", tag = "webhooks",
    params(ReceiverPath),
    responses((status = 200, description = "The deliveries.", body = DeliveryList)),
)]
pub(crate) async fn list_deliveries(
    State(app): State<App>,
    caller: Caller,
    Path(ReceiverPath { receiver }): Path<ReceiverPath>,
) -> Result<Json<DeliveryList>, Problem> {
    let inbox = app.receivers.named(&receiver)?;
    caller.require(Right::Inspect { engine: &inbox.declared.engine, namespace: None, name: None }).await?;
    Ok(Json(DeliveryList { items: inbox.journal.newest_first() }))
}
