//! Why a request got no answer that could be used.

use std::time::Duration;

use http::StatusCode;

use super::answers::Problem;
use crate::cli::exit::{Exit, ExitError};
use crate::cli::terminal::Text;

#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum RemoteError {
    #[error("{} ({})", problem.detail, problem.code)]
    Problem { status: StatusCode, problem: Box<Problem>, retry_after: Option<Duration> },
    /// An answer from something else: a proxy, a login page, another service.
    #[error("{server} answered {status}, and not as Doorbell does{hint}")]
    Foreign { server: String, status: StatusCode, hint: Text, retry_after: Option<Duration> },
    #[error("no answer from {server}: {cause}")]
    Unreachable { server: String, cause: Text, connected: bool },
    #[error("cannot use the server's answer: {0}")]
    Unreadable(Text),
    #[error("cannot use the token: {0}")]
    Token(String),
}

impl RemoteError {
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Problem { status, .. } | Self::Foreign { status, .. } => Some(*status),
            _ => None,
        }
    }

    pub fn has_code(&self, code: &str) -> bool {
        matches!(self, Self::Problem { problem, .. } if problem.code.raw() == code)
    }

    /// Whether the same request may do better later.
    pub fn may_pass(&self) -> bool {
        let busy = |status: StatusCode| matches!(status.as_u16(), 408 | 429 | 502..=504);
        matches!(self, Self::Unreachable { .. }) || self.status().is_some_and(busy)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Problem { retry_after, .. } | Self::Foreign { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

impl From<RemoteError> for ExitError {
    fn from(fault: RemoteError) -> Self {
        match fault.status() {
            Some(StatusCode::UNAUTHORIZED) => {
                let job = "a CI job that may ask for an OIDC token";
                Exit::Refused.because(format!(
                    "{fault}; a token comes from --token-file or DOORBELL_TOKEN, or from {job}"
                ))
            }
            // Of a stranger's answers, only a proxy's refusal is one.
            Some(status)
                if matches!(fault, RemoteError::Foreign { .. }) && status != StatusCode::FORBIDDEN =>
            {
                Exit::Unavailable.because(fault)
            }
            Some(status) if status.is_client_error() && !fault.may_pass() => Exit::Refused.because(fault),
            _ if fault.has_code("wait-timeout") => Exit::TimedOut.because(fault),
            _ if matches!(fault, RemoteError::Token(_)) => Exit::Usage.because(fault),
            _ => Exit::Unavailable.because(fault),
        }
    }
}
