//! An HTTP-triggered reconciliation server and library for Kubernetes.

mod backoff;
mod cache;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
mod config;
mod controller;
mod error;
#[cfg(feature = "server")]
mod expr;
mod http;
mod key;
mod leader;
mod outbound;
mod queue;
#[cfg(feature = "server")]
mod reconcilers;
mod secret_file;
mod suggest;
#[cfg(unix)]
pub mod testing;
mod text;
mod trace;
pub mod webhooks;
#[cfg(feature = "server")]
mod yaml;

pub use cache::{
    ChangeType, Changed, Cursor, CursorError, Index, LabelSelector, MetadataApi, ObjectRef, Scope,
    SelectorError, Store,
};
pub use controller::{
    Action, Controller, ControllerBuilder, Doorbell, DoorbellBuilder, Event, Failure, Run, TriggerError,
    finalizer,
};
pub use error::Error;
pub use http::Auth;
pub use leader::{Leader, LeaderElection};
pub use queue::{Accepted, Cause, ObjectState, Receipt, ReceiptObject, ReceiptState};
pub use secret_file::{Secret, SecretError};
pub use trace::{InvalidOtlp, Otlp};
