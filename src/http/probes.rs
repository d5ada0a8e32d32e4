//! Probes and metrics.

use axum::{extract::State, http::header, response::IntoResponse};

use super::{
    App,
    auth::{Caller, Right},
    problem::{Code, Problem},
};

/// Liveness
///
/// It does not depend on the cluster: a restart would not mend that.
#[utoipa::path(
    get, path = "/healthz", operation_id = "getHealth", tag = "server",
    responses((status = 200, description = "The process answers.", body = String, content_type = "text/plain")),
)]
pub(super) async fn get_health() -> &'static str {
    "ok\n"
}

/// Readiness
///
/// Ready means that every cache is complete, and that the process is not stopping.
#[utoipa::path(
    get, path = "/readyz", operation_id = "getReadiness", tag = "server",
    responses((status = 200, description = "Ready.", body = String, content_type = "text/plain")),
)]
pub(super) async fn get_readiness(State(app): State<App>) -> Result<&'static str, Problem> {
    let process = app.bell.process();
    if process.draining.is_cancelled() {
        return Err(Problem::new(Code::ShuttingDown, "Doorbell is shutting down"));
    }
    process.caches.all().iter().try_for_each(|cache| cache.complete())?;
    Ok("ok\n")
}

/// Prometheus metrics
#[utoipa::path(
    get, path = "/metrics", operation_id = "getMetrics", tag = "server",
    responses((status = 200, description = "The metrics.", body = String, content_type = "text/plain")),
)]
pub(super) async fn get_metrics(
    State(app): State<App>,
    caller: Caller,
) -> Result<impl IntoResponse, Problem> {
    caller.require(Right::Metrics).await?;
    let text = app
        .bell
        .render_metrics()
        .ok_or_else(|| Problem::new(Code::UnknownRoute, "no metrics are served here"))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
