//! An HTTP-triggered reconciliation server and library for Kubernetes.

mod secret_file;

pub use secret_file::{Secret, SecretError};
