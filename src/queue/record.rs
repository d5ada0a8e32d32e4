//! What is remembered of a run. Plain data, which histories and receipts share.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::cause::Causes;
use crate::k8s::Version;
use crate::outcome::{Hold, RunDetails};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunRecord {
    pub causes: Causes,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    /// `None` if the reconciler was not called.
    pub seen: Option<SeenVersion>,
    pub error: Option<Arc<RunError>>,
    /// `None` if there are none, as for most runs.
    pub details: Option<Arc<RunDetails>>,
}

/// The state of the primary that a run was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SeenVersion {
    /// A hash of its UID.
    pub object: u64,
    pub version: Version,
    pub generation: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunError {
    /// One word for programs, as in a condition.
    pub reason: Option<Cow<'static, str>>,
    pub message: String,
}

impl RunRecord {
    pub fn hold(&self) -> Option<Hold> {
        self.details.as_ref()?.hold
    }

    pub fn has_changes(&self) -> bool {
        self.details.as_ref().is_some_and(|details| !details.changes.is_empty())
    }

    /// For a kind that has no generations, every version is one.
    pub fn saw_same_generation(&self, other: &Self) -> bool {
        other.seen.as_ref().is_some_and(|theirs| self.saw_generation_of(theirs))
    }

    pub fn saw_generation_of(&self, theirs: &SeenVersion) -> bool {
        self.seen.as_ref().is_some_and(|ours| {
            (ours.object, ours.generation) == (theirs.object, theirs.generation)
                && (ours.generation.is_some() || ours.version == theirs.version)
        })
    }
}

impl From<&str> for RunError {
    fn from(message: &str) -> Self {
        Self { reason: None, message: message.to_owned() }
    }
}
