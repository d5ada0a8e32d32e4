//! The HTTP API. Handlers return problems with `?`, and describe themselves for the OpenAPI document.

mod app;
mod auth;
mod caches;
mod changes;
mod controllers;
mod input;
mod layers;
mod objects;
mod openapi;
mod probes;
mod problem;
mod receipts;
mod reconcile;

use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use self::app::App;
pub use self::auth::Auth;
#[cfg(feature = "server")]
pub(crate) use self::openapi::openapi_json;
use crate::Doorbell;

impl Doorbell {
    /// The HTTP API, to serve or to nest in your own router. It [starts](Self::start) the `Doorbell`.
    pub fn router(&self, auth: Auth) -> axum::Router {
        self.start();
        layers::wrap(axum::Router::from(routes()).with_state(App::new(self.clone(), auth)))
    }
}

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
        .routes(routes!(probes::get_health))
        .routes(routes!(probes::get_readiness))
        .routes(routes!(probes::get_metrics))
        .routes(routes!(openapi::get_openapi))
}
