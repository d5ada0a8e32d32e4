//! Errors, as RFC 9457 problems.

use axum::Json;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::auth::AuthError;
use crate::cache::{CursorError, Unavailable};
use crate::controller::TriggerError;
use crate::receipts::Receipt;
use crate::receivers::{BodyError, DeliveryError};
use crate::util::{BudgetError, text};
use crate::webhooks::Refusal;

pub(crate) const CONTENT_TYPE: &str = "application/problem+json";
/// Repeats a 503's code, so that a standby can tell whether to try again without reading the body.
pub(crate) const CODE_HEADER: HeaderName = HeaderName::from_static("doorbell-problem");

/// Declares each code once, with its status and its meaning.
macro_rules! codes {
    ($($variant:ident = $name:literal, $status:ident, $meaning:literal;)*) => {
        /// What went wrong, for programs. The names are stable.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Code {
            $($variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name, status and meaning.
            pub fn facts(self) -> (&'static str, StatusCode, &'static str) {
                match self {
                    $(Self::$variant => ($name, StatusCode::$status, $meaning),)*
                }
            }
        }
    };
}

codes! {
    InvalidBody = "invalid-body", BAD_REQUEST, "The body is not what the route takes";
    InvalidParameter = "invalid-parameter", BAD_REQUEST, "A part of the path or query is malformed";
    InvalidSelector = "invalid-selector", BAD_REQUEST, "A selector is malformed or empty";
    InvalidCursor = "invalid-cursor", BAD_REQUEST, "The text is not a cursor";
    Unsupported = "unsupported", BAD_REQUEST, "The controller cannot wait for health, or cannot make this dry run";
    Unauthenticated = "unauthenticated", UNAUTHORIZED, "The credential is missing or wrong";
    Forbidden = "forbidden", FORBIDDEN, "The caller may not do this";
    NotExposed = "not-exposed", FORBIDDEN, "The cache's objects are not served";
    UnknownRoute = "unknown-route", NOT_FOUND, "There is no such route";
    UnknownController = "unknown-controller", NOT_FOUND, "There is no such controller";
    UnknownCache = "unknown-cache", NOT_FOUND, "There is no such cache";
    UnknownReceiver = "unknown-receiver", NOT_FOUND, "There is no such receiver";
    UnknownReceipt = "unknown-receipt", NOT_FOUND, "No such receipt was given out";
    ObjectNotFound = "object-not-found", NOT_FOUND, "No such object is in scope";
    MethodNotAllowed = "method-not-allowed", METHOD_NOT_ALLOWED, "The route takes another method";
    BodyTimeout = "body-timeout", REQUEST_TIMEOUT, "The body took too long to arrive";
    ReceiptExpired = "receipt-expired", GONE, "The receipt is too old, or from an earlier process";
    CursorExpired = "cursor-expired", GONE, "The cursor cannot be honoured; start again without it";
    BodyTooLarge = "body-too-large", PAYLOAD_TOO_LARGE, "The body is over its limit";
    UnsupportedMediaType = "unsupported-media-type", UNSUPPORTED_MEDIA_TYPE, "The CloudEvent is not in JSON";
    IdempotencyKeyReused = "idempotency-key-reused", UNPROCESSABLE_ENTITY, "The key was used for another request";
    ReconcileFailed = "reconcile-failed", FAILED_DEPENDENCY, "A run failed, or an object vanished";
    NothingMatched = "nothing-matched", FAILED_DEPENDENCY, "No object matched the trigger";
    RateLimited = "rate-limited", TOO_MANY_REQUESTS, "The caller is over its rate";
    Internal = "internal-error", INTERNAL_SERVER_ERROR, "Doorbell has a bug";
    CacheNotReady = "cache-not-ready", SERVICE_UNAVAILABLE, "A cache is incomplete, or cannot be kept current";
    LookupFailed = "lookup-failed", SERVICE_UNAVAILABLE, "The API server could not be asked";
    ReviewFailed = "review-failed", SERVICE_UNAVAILABLE, "The API server could not say who the caller is, or what it may do";
    IssuerUnavailable = "issuer-unavailable", SERVICE_UNAVAILABLE, "The token's key is not known, and its OIDC issuer cannot be asked";
    SecretUnusable = "secret-unusable", SERVICE_UNAVAILABLE, "The receiver's secret cannot be read";
    DeliveryFailed = "delivery-failed", SERVICE_UNAVAILABLE, "The webhook is authentic, but could not be acted on; send it again";
    Overloaded = "overloaded", SERVICE_UNAVAILABLE, "A limit on waiting work has been reached";
    NoLeader = "no-leader", SERVICE_UNAVAILABLE, "No replica that leads can be reached";
    ShuttingDown = "shutting-down", SERVICE_UNAVAILABLE, "The process is stopping";
    Interrupted = "interrupted", SERVICE_UNAVAILABLE, "The process stopped before the run; trigger again";
    WaitTimeout = "wait-timeout", GATEWAY_TIMEOUT, "The time ran out; the work goes on";
}

/// An error, as in RFC 9457.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    /// Always `about:blank`: `code` tells problems apart.
    #[schema(value_type = String, examples("about:blank"))]
    r#type: &'static str,
    /// The status's usual phrase.
    #[schema(value_type = String, examples("Not Found"))]
    title: &'static str,
    /// The HTTP status.
    #[schema(examples(404))]
    status: u16,
    /// Stable; each answer lists those that it can have. More may be added.
    #[schema(value_type = String, examples("unknown-controller"))]
    code: &'static str,
    /// The cause, for people.
    #[schema(examples("no controller is named \"aps\"; did you mean `apps`?"))]
    detail: String,
    /// For a trigger that was accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Receipt>, nullable = false)]
    receipt: Option<Box<Receipt>>,
}

impl Problem {
    pub fn new(code: Code, detail: impl ToString) -> Self {
        let (code, status, _) = code.facts();
        let (title, detail) = (status.canonical_reason().unwrap_or(""), text::clipped(detail.to_string()));
        Self { r#type: "about:blank", title, status: status.as_u16(), code, detail, receipt: None }
    }

    /// Its status and its detail.
    pub fn into_parts(self) -> (StatusCode, String) {
        (StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), self.detail)
    }

    pub fn with_receipt(self, receipt: Receipt) -> Self {
        Self { receipt: Some(Box::new(receipt)), ..self }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let code = self.code;
        let mut response = (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], Json(self)).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(CODE_HEADER, HeaderValue::from_static(code));
        }
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<TriggerError> for Problem {
    fn from(error: TriggerError) -> Self {
        let code = match error {
            TriggerError::NotFound(_) => Code::ObjectNotFound,
            TriggerError::CacheNotReady { .. } => Code::CacheNotReady,
            TriggerError::Lookup(_) => Code::LookupFailed,
            TriggerError::QueueFull | TriggerError::MemoryInUse => Code::Overloaded,
            TriggerError::Unsupported(_) => Code::Unsupported,
            TriggerError::KeyReused => Code::IdempotencyKeyReused,
            TriggerError::NotLeader => Code::NoLeader,
            TriggerError::ShuttingDown => Code::ShuttingDown,
        };
        Self::new(code, error)
    }
}

impl From<AuthError> for Problem {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::Unauthenticated(why) => Self::new(Code::Unauthenticated, why),
            AuthError::Forbidden(why) => Self::new(Code::Forbidden, why),
            AuthError::RateLimited(why) => Self::new(Code::RateLimited, why),
            AuthError::ReviewFailed(why) => Self::new(Code::ReviewFailed, why),
            AuthError::IssuerUnavailable(why) => Self::new(Code::IssuerUnavailable, why),
        }
    }
}

impl From<DeliveryError> for Problem {
    fn from(error: DeliveryError) -> Self {
        let code = match error {
            DeliveryError::Trigger(error) => return error.into(),
            DeliveryError::Body(BodyError::TooLarge(_))
            | DeliveryError::Memory(BudgetError::TooLarge { .. }) => Code::BodyTooLarge,
            DeliveryError::Body(BodyError::TooSlow) => Code::BodyTimeout,
            DeliveryError::Body(BodyError::Broken) | DeliveryError::Refused(Refusal::Malformed(_)) => {
                Code::InvalidBody
            }
            DeliveryError::Refused(
                Refusal::MissingCredential(_) | Refusal::WrongCredential(_) | Refusal::Stale(_),
            ) => Code::Unauthenticated,
            DeliveryError::Refused(Refusal::UnsupportedFormat) => Code::UnsupportedMediaType,
            DeliveryError::Refused(Refusal::Secret(_) | Refusal::Misconfigured(_)) => Code::SecretUnusable,
            DeliveryError::Memory(BudgetError::InUse) | DeliveryError::TooMany(_) => Code::Overloaded,
            DeliveryError::Failed(_) => Code::DeliveryFailed,
            DeliveryError::Unacknowledged => Code::WaitTimeout,
        };
        Self::new(code, error)
    }
}

impl From<BudgetError> for Problem {
    fn from(error: BudgetError) -> Self {
        Self::new(Code::Overloaded, error)
    }
}

impl From<Unavailable> for Problem {
    fn from(error: Unavailable) -> Self {
        Self::new(Code::CacheNotReady, error)
    }
}

impl From<CursorError> for Problem {
    fn from(error: CursorError) -> Self {
        let code = match error {
            CursorError::Malformed => Code::InvalidCursor,
            CursorError::Expired => Code::CursorExpired,
        };
        Self::new(code, format!("the cursor cannot be used: {error}"))
    }
}
