//! Controllers: from changes and triggers to runs.
//!
//! Caches tell an `engine` what changed, and `mapping` names the primaries concerned; `trigger` takes
//! the requests from outside. The `dispatcher` starts what the queue lets start, and the `runner` sees
//! each run through. `writes` and the `ledger` carry what a run wrote over to the next.

mod action;
mod builder;
mod context;
mod dispatcher;
mod doorbell;
mod engine;
mod errands;
mod finalizer;
mod gate;
mod handle;
mod inspect;
mod ledger;
mod lifecycle;
mod mapping;
mod meters;
mod process;
mod promise;
mod recent;
mod restart;
mod runner;
mod trigger;
mod writes;

pub use self::{
    action::{Action, Failure},
    builder::ControllerBuilder,
    context::Run,
    doorbell::{Doorbell, DoorbellBuilder},
    finalizer::{FinalizerEvent, finalizer},
    handle::Controller,
    trigger::TriggerError,
};
pub(crate) use self::{
    engine::Engine,
    inspect::{ObjectHistory, QueueView, Summary},
    process::Process,
    promise::Promise,
};
#[cfg(feature = "server")]
pub(crate) use self::{engine::Mapper, runner::timed_out};
