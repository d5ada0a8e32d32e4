//! Why a run failed.

use std::fmt::Display;

use crate::cache::ApiError;

/// The API server's words for what is wrong with a field. The value follows them.
const FIELD_FAULTS: [&str; 13] = [
    "Invalid value",
    "Required value",
    "Unsupported value",
    "Duplicate value",
    "Too long",
    "Too many",
    "Forbidden",
    "expected string",
    "expected numeric",
    "expected boolean",
    "expected list",
    "expected map",
    "field not declared in schema",
];

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    /// The `reason` of the Ready condition and of the Event.
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Failure {
    const PARENT_GONE: &str = "ParentGone";

    pub(crate) fn new(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: message.to_string() }
    }

    pub(crate) fn parent_gone() -> Self {
        Self::new(Self::PARENT_GONE, "the object was deleted, or left the controller's scope, during the run")
    }

    pub(crate) fn is_parent_gone(&self) -> bool {
        self.reason == Self::PARENT_GONE
    }

    /// A failed request. If its body was `confidential`, the answer, which may quote it, is cut down
    /// to the names of the fields at fault.
    pub(crate) fn request(action: impl Display, error: &ApiError, confidential: bool) -> Self {
        let cause = match error {
            ApiError::Refused { code, reason, message, .. }
                if confidential && !is_about_rights(*code, message) =>
            {
                let fields = field_faults(message).join(", ");
                let colon = if fields.is_empty() { "" } else { ": " };
                format!(
                    "the API server answered {code} {reason}{colon}{fields} (the rest may quote a Secret)"
                )
            }
            ApiError::Refused { message, .. } if message.contains("expected string, got") => {
                format!("{error}; a number or boolean must be text there, as by `string(…)`")
            }
            _ => error.to_string(),
        };
        Self::new("RequestFailed", format!("cannot {action}: {cause}"))
    }
}

fn is_about_rights(code: u16, message: &str) -> bool {
    code == 403 && message.contains(" is forbidden: User ")
}

fn field_faults(message: &str) -> Vec<String> {
    let clauses: Vec<_> = message.split(": ").collect();
    let faults = clauses.windows(2).filter_map(|pair| {
        let fault = FIELD_FAULTS.iter().find(|fault| pair[1].starts_with(**fault))?;
        let field = pair[0].rsplit(' ').next()?.trim_start_matches('[');
        // A map's key, in brackets, may be computed too.
        Some(format!("{}: {fault}", field.split('[').next()?))
    });
    faults.collect()
}
