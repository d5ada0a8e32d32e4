//! Gets a verified delivery to the leader. The sender's credential stays behind.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use tracing::Instrument;

use super::{Inbox, inbox::Arrival, intake::ReceiverPath};
use crate::{
    http::{
        App,
        forward::{Relay, Sender, Voucher},
        input::Path,
        problem::{Code, Problem},
    },
    webhooks::Delivery,
};

/// Only replicas call it, so it is not in the OpenAPI document.
pub(crate) const PEER_ROUTE: &str = "/peer/deliveries/{receiver}";

pub(super) async fn route(app: &App, relay: Relay, inbox: &Arc<Inbox>, arrival: Arrival) -> Response {
    if app.bell.process().gate.standing().is_none() {
        return relay.traced(async { inbox.route(arrival).await.into_response() }).await;
    }
    let routing = at_leader(relay, inbox.clone(), arrival);
    if app.bell.is_leader() && !app.bell.process().draining.is_cancelled() {
        return routing.await;
    }
    // A sender may hang up sooner than a hand-over ends, and some never try again.
    let routed = tokio::spawn(routing.in_current_span()).await;
    routed.unwrap_or_else(|_| Problem::new(Code::Internal, "see the server's log").into_response())
}

async fn at_leader(relay: Relay, inbox: Arc<Inbox>, Arrival { delivery, room, peer }: Arrival) -> Response {
    // A receiver's name is safe in a path.
    let path = PEER_ROUTE.replace("{receiver}", &inbox.declared.name);
    let (relay, room) = (relay.posting_to(path.parse().unwrap_or_default()), Mutex::new(room));
    let here = || {
        let room = std::mem::take(&mut *room.lock());
        inbox.route(Arrival { delivery: delivery.clone(), room, peer })
    };
    let parcel = || {
        let mut delivery = delivery.clone();
        // With the body, a signature could be replayed.
        delivery.headers.retain(|name, _| !name.contains("signature"));
        (Sender { principal: None, address: peer }, serde_json::to_vec(&delivery).unwrap_or_default().into())
    };
    relay.traced(relay.at_leader(parcel, here)).await
}

pub(crate) async fn from_peer(
    State(app): State<App>,
    Path(ReceiverPath { receiver }): Path<ReceiverPath>,
    relay: Relay,
    request: Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let unsigned = || Problem::new(Code::Unauthenticated, "this route is for other replicas");
    let voucher = Voucher::of(&head, &app)?.ok_or_else(unsigned)?;
    let inbox = app.receivers.named(&receiver)?;
    let (body, room) = app.receivers.budget.read(body).await?;
    voucher.check_body(&body)?;
    let delivery: Delivery = serde_json::from_slice(&body).map_err(|error| {
        Problem::new(Code::InvalidBody, format!("the forwarded delivery is unreadable: {error}"))
    })?;
    drop(body);
    let arrival = Arrival { delivery, room, peer: voucher.sender.address };
    Ok(relay.traced(relay.for_peer(|| inbox.route(arrival))).await)
}
