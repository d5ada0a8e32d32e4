//! An HTTP-triggered reconciliation server and library for Kubernetes.
//!
//! Watch events and outside triggers meet in one queue, the caller of a trigger learns how its run
//! went, and the caches can be read over REST. Start at [`Doorbell`].
//!
//! ```no_run
//! use std::{sync::Arc, time::Duration};
//!
//! use doorbell::{Action, Auth, Doorbell, ObjectRef, Scope};
//! use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
//!
//! async fn reconcile(map: Arc<ConfigMap>, client: Arc<kube::Client>) -> Result<Action, kube::Error> {
//!     Ok(Action::requeue(Duration::from_secs(300)))
//! }
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let bell = Doorbell::new(kube::Client::try_default().await?);
//! let maps = bell
//!     .controller::<ConfigMap>("maps", Scope::all().labels("example.com/managed"))
//!     .owns::<Deployment>(Scope::all())
//!     .run(reconcile, Arc::new(bell.client()))?;
//! let routes: axum::Router = bell.router(Auth::loopback());
//!
//! let accepted = maps.trigger(ObjectRef::new("shop").within("default")).await?;
//! println!("{:?}", accepted.wait(Duration::from_secs(30)).await.state);
//! bell.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! Turn off the default `server` feature, which is for the `doorbell` binary. The library installs no
//! logger, metrics recorder or signal handler.

mod backoff;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "the server uses more of it"))]
mod cache;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
mod config;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "the server uses more of it"))]
mod controller;
mod error;
#[cfg(feature = "server")]
mod expr;
mod file;
#[cfg(test)]
mod fuzz;
mod http;
mod key;
mod leader;
mod outbound;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "the server uses more of it"))]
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
    Action, Controller, ControllerBuilder, Doorbell, DoorbellBuilder, Failure, FinalizerEvent, Run,
    TriggerError, finalizer,
};
pub use error::Error;
pub use http::{Auth, Forwarding, Listener, Permission, Receiver, Routes, Tls, TlsError, Token};
pub use leader::{Leader, LeaderElection};
pub use queue::{Accepted, Cause, ObjectState, Receipt, ReceiptObject, ReceiptState};
pub use secret_file::{SecretError, SharedSecret};
pub use trace::{Otlp, OtlpError};
