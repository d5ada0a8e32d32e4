//! An HTTP-triggered reconciliation server and library for Kubernetes.

mod secret_file;
pub mod webhooks;

pub use secret_file::{Secret, SecretError};
