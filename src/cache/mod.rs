//! Shared copies of the cluster's objects. Knows no queue and no HTTP.
//!
//! A `reflector` reads a `source`; `intake` turns its JSON into entries; the `shared` cache applies
//! them to its `view` and tells its observers. Stores, the `feed` and checkpoints read the view.

mod api;
mod checkpoint;
mod entry;
mod feed;
#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod fuzz;
mod history;
mod intake;
mod keeper;
mod kind;
mod live;
mod metadata_api;
mod object_ref;
mod packing;
mod page;
mod redact;
mod reflector;
mod registry;
mod scope;
mod selector;
mod shared;
mod source;
mod state_dir;
mod status;
mod store;
mod version;
mod view;
mod wire;

pub(crate) use self::{
    api::{ApiClient, ApiError},
    checkpoint::Moment,
    entry::{Entry, Owner},
    feed::{FeedPage, ListPage},
    history::Change,
    keeper::{Keeper, Moments},
    kind::{Kind, Resource},
    live::{Expectation, Expected, Overlay},
    reflector::Command,
    registry::Caches,
    scope::Selection,
    selector::Labels,
    shared::{Cache, News, Unavailable},
    source::Stamp,
    state_dir::StateDir,
    status::{Bookmark, WatchState},
    version::Version,
    view::Filter,
    wire::Header,
};
pub use self::{
    feed::{Cursor, CursorError},
    metadata_api::MetadataApi,
    object_ref::ObjectRef,
    scope::Scope,
    selector::{LabelSelector, SelectorError},
    store::{ChangeType, Changed, Index, Store},
};
pub(crate) use crate::key::{ObjectKey, check_namespace};
