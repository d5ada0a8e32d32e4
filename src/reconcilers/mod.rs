//! The reconcilers that `doorbell.yaml` can name, and what they share.

pub(crate) mod children;
pub(crate) mod template;
