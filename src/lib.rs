//! An HTTP-triggered reconciliation server and library for Kubernetes.

mod outbound;
mod secret_file;
#[cfg(unix)]
pub mod testing;
pub mod webhooks;

pub use secret_file::{Secret, SecretError};
