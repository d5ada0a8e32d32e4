//! From a changed object to the primaries that it concerns.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::engine::Mapper;
use crate::cache::{Cache, Entry, Kind, ObjectKey, ObjectRef, Store};

/// In the terms of [`by_name`]: a name in whichever namespace.
const ANY_NAMESPACE: &str = "*";

pub(super) fn itself() -> Mapper {
    Box::new(|entry| vec![entry.key.clone()])
}

/// An owner is in its child's namespace, or cluster-scoped. The engine drops the key that does not exist.
pub(super) fn by_owner(primary: Kind) -> Mapper {
    Box::new(move |child| {
        let owners = child.owners.iter().filter(|owner| owner.is(&primary));
        owners
            .flat_map(|owner| [child.key.namespace(), None].map(|place| ObjectKey::new(place, &owner.name)))
            .collect()
    })
}

pub(super) fn by_function<O: DeserializeOwned + 'static, K, I>(
    watched: &Store<O>,
    map: impl Fn(O) -> I + Send + Sync + 'static,
) -> Mapper
where
    I: IntoIterator<Item = ObjectRef<K>>,
{
    let cache = Arc::downgrade(&watched.cache);
    Box::new(move |entry| {
        let object = cache.upgrade().and_then(|cache| cache.decode(entry).ok());
        object.into_iter().flat_map(&map).map(|primary| primary.key).collect()
    })
}

/// Indexes the primaries by the names that they refer to, so that a change costs one lookup.
pub(super) fn by_name<K: DeserializeOwned + 'static, I>(
    primary: &Store<K>,
    names: impl Fn(&K) -> I + Send + Sync + 'static,
) -> Mapper
where
    I: IntoIterator<Item: Into<String>>,
{
    let cache = Arc::downgrade(&primary.cache);
    let indexed = cache.clone();
    let index = primary.cache.add_index(Arc::new(move |entry: &Arc<Entry>| {
        let object = indexed.upgrade().and_then(|cache| cache.decode::<K>(entry).ok());
        object.iter().flat_map(&names).flat_map(|name| terms(entry.key.namespace(), name.into())).collect()
    }));
    Box::new(move |watched| {
        let places = match watched.key.namespace() {
            Some(namespace) => vec![namespace, ANY_NAMESPACE],
            None => vec![""],
        };
        let find = |cache: &Cache, place| cache.indexed(index, &format!("{place}/{}", watched.key.name()));
        let Some(cache) = cache.upgrade() else { return Vec::new() };
        places.into_iter().flat_map(|place| find(&cache, place)).map(|entry| entry.key.clone()).collect()
    })
}

/// A name may mean a cluster-scoped object, or one in the primary's namespace. A cluster-scoped
/// primary says `namespace/name`, or means the name in any namespace.
fn terms(primary_namespace: Option<&str>, name: String) -> Vec<Arc<str>> {
    if name.contains('/') {
        return primary_namespace.is_none().then(|| name.into()).into_iter().collect();
    }
    ["", primary_namespace.unwrap_or(ANY_NAMESPACE)].map(|place| format!("{place}/{name}").into()).into()
}
