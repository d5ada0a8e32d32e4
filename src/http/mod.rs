//! The HTTP API. Handlers return problems with `?`, and describe themselves for the OpenAPI document.

mod app;
mod auth;
mod caches;
mod changes;
mod controllers;
mod etag;
mod forward;
mod input;
mod layers;
mod leader;
mod listener;
mod objects;
mod openapi;
mod page;
mod probes;
mod problem;
mod receipts;
mod receivers;
mod reconcile;
mod routers;
mod tls;

use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use self::app::App;
#[cfg(feature = "server")]
pub(crate) use self::openapi::openapi_json;
pub use self::{
    auth::{Auth, Permission, Token},
    forward::Forwarding,
    listener::Listener,
    receivers::Receiver,
    routers::Routes,
    tls::{Tls, TlsError},
};

fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(openapi::Outline::openapi())
        .routes(routes!(reconcile::reconcile))
        .routes(routes!(reconcile::reconcile_many))
        .routes(routes!(receipts::list_receipts))
        .routes(routes!(receipts::get_receipt))
        .routes(routes!(controllers::list_controllers))
        .routes(routes!(controllers::get_controller))
        .routes(routes!(controllers::get_queue))
        .routes(routes!(controllers::get_history))
        .routes(routes!(caches::list_caches))
        .routes(routes!(caches::get_bookmark))
        .routes(routes!(caches::relist))
        .routes(routes!(objects::list_objects))
        .routes(routes!(objects::get_object))
        .routes(routes!(changes::list_changes))
        .merge(webhook_routes())
        .route(receivers::onward::PEER_ROUTE, axum::routing::post(receivers::onward::from_peer))
        .routes(routes!(receivers::listing::list_receivers))
        .routes(routes!(receivers::listing::list_deliveries))
        .routes(routes!(leader::get_leader))
        .routes(routes!(probes::get_health))
        .routes(routes!(probes::get_readiness))
        .routes(routes!(probes::get_metrics))
        .routes(routes!(openapi::get_openapi))
}

fn webhook_routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(receivers::intake::deliver, receivers::intake::handshake))
        // Grafana can be told to use PUT.
        .route("/webhooks/{receiver}", axum::routing::put(receivers::intake::deliver))
}
