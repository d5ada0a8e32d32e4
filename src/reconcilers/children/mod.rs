//! Applying, pruning and reporting on a parent's children.

use schemars::JsonSchema;
use serde::Deserialize;

/// What to do with a child that differs from what is wanted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub(crate) enum Update {
    /// Change it.
    #[default]
    InPlace,
    /// Delete it and create it again.
    Recreate,
    /// Leave it until someone deletes it.
    OnDelete,
}
