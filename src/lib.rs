//! An HTTP-triggered reconciliation server and library for Kubernetes.

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod expr;
mod outbound;
#[cfg(feature = "server")]
mod reconcilers;
mod secret_file;
#[cfg(feature = "server")]
mod suggest;
#[cfg(unix)]
pub mod testing;
pub mod webhooks;
#[cfg(feature = "server")]
mod yaml;

pub use secret_file::{Secret, SecretError};
