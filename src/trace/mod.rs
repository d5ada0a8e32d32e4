//! Follows a trigger from its caller, through the queue, into the run and the calls that the run makes.
//!
//! A `traceparent` is passed on even where no spans are exported.

mod context;
mod export;

use std::time::SystemTime;

use http::HeaderMap;
use serde_json::Value;

pub use self::export::{Otlp, OtlpError};
pub(crate) use self::{context::TraceContext, export::Exporter};

tokio::task_local! {
    static CURRENT: Option<TraceContext>;
}

/// The trace that this task works for.
pub(crate) fn current() -> Option<TraceContext> {
    CURRENT.try_with(Clone::clone).ok().flatten()
}

/// The headers that make an outbound call part of the current trace.
pub(crate) fn headers() -> HeaderMap {
    current().map(|context| context.to_headers()).unwrap_or_default()
}

pub(crate) fn within<F: Future>(context: Option<TraceContext>, task: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(context, task)
}

/// OTLP's numbers.
#[derive(Clone, Copy)]
pub(crate) enum SpanKind {
    Server = 2,
    Consumer = 5,
}

/// A piece of work in a trace.
pub(crate) struct Span {
    context: TraceContext,
    /// The parent, then the other traces that asked for the same work.
    causes: Vec<TraceContext>,
    kind: SpanKind,
    started: SystemTime,
    /// `None` if the span is not recorded.
    exporter: Option<Exporter>,
}

impl Span {
    /// With no causes it starts a trace, if there is an exporter to send that to.
    pub fn start(exporter: Option<&Exporter>, kind: SpanKind, mut causes: Vec<TraceContext>) -> Option<Self> {
        causes.sort_by_key(|cause| !cause.sampled);
        let exporter = exporter.filter(|_| causes.first().is_none_or(|parent| parent.sampled)).cloned();
        let context = match (causes.first(), &exporter) {
            (Some(parent), Some(_)) => parent.child(),
            // A span that nobody will see must not become another's parent.
            (Some(parent), None) => parent.clone(),
            (None, Some(_)) => TraceContext::root(),
            (None, None) => return None,
        };
        Some(Self { context, causes, kind, started: SystemTime::now(), exporter })
    }

    pub fn context(&self) -> TraceContext {
        self.context.clone()
    }

    pub fn end(self, name: &str, attributes: &[(&str, Value)], error: Option<&str>) {
        if let Some(exporter) = &self.exporter {
            exporter.send(export::encode(&self, name, attributes, error));
        }
    }
}
