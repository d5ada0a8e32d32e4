//! The reconcilers that `doorbell.yaml` can name, and what they share.

pub(crate) mod annotate;
pub(crate) mod children;
mod deadline;
mod failure;
pub(crate) mod hook;
mod memo;
pub(crate) mod objects;
pub(crate) mod parent;
pub(crate) mod report;
pub(crate) mod secrets;
pub(crate) mod template;
mod validated;
pub(crate) mod watched;

use self::children::Children;
pub(crate) use self::deadline::Timeout;
pub(crate) use self::failure::Failure;
use self::objects::Objects;
use self::report::Reporter;
use self::watched::Watched;

/// What a reconciler that has children works with.
pub(crate) struct Family {
    pub(crate) primary: Objects,
    pub(crate) children: Children,
    pub(crate) watched: Vec<Watched>,
    pub(crate) reporter: Reporter,
    pub(crate) timeout: Timeout,
}

pub(crate) fn field_manager(controller: &str) -> String {
    format!("doorbell-{controller}")
}
