//! Typed reads of a cache.

use std::{marker::PhantomData, sync::Arc};

use futures::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;

use super::{
    Cache, Change, Cursor, CursorError, Entry, Filter, LabelSelector, ObjectKey, ObjectRef, Overlay,
    shared::Indexer,
};

/// How many changes a stream takes from the cache at once.
const STREAM_BATCH: usize = 256;

/// Reads a shared cache as the type `K`. Cheap to clone.
///
/// Objects are kept compressed and decoded on each read, so prefer a lookup to a scan of
/// [`state`](Self::state). One that does not fit `K` is left out, and named in the cache's status.
///
/// Inside a reconciler, a store reflects what the last run of that object wrote through
/// [`Doorbell::client`](crate::Doorbell::client). Tasks that the reconciler spawns do not share this.
pub struct Store<K> {
    pub(crate) cache: Arc<Cache>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self::new(self.cache.clone())
    }
}

impl<K> std::fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Store").field(&self.cache.name()).finish()
    }
}

/// Lookups that decode nothing.
impl<K> Store<K> {
    pub(crate) fn new(cache: Arc<Cache>) -> Self {
        Self { cache, kind: PhantomData }
    }

    /// Waits until the cache is complete. Reconcilers need not: they do not run before.
    pub async fn wait_until_ready(&self) {
        self.cache.completed().await;
    }

    /// How many objects the cache holds.
    pub fn len(&self) -> usize {
        self.cache.len()
    }

    /// Whether the cache holds no object.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn entry(&self, key: &ObjectKey) -> Option<Arc<Entry>> {
        Overlay::current_get(&self.cache, key)
    }

    pub(crate) fn entries(&self, filter: &Filter) -> Vec<Arc<Entry>> {
        Overlay::amend(&self.cache, self.cache.select(filter), |entry| filter.admits(entry))
    }

    pub(crate) fn entries_owned_by(&self, uid: &str) -> Vec<Arc<Entry>> {
        let held = self.cache.view.read().owned_by(uid);
        Overlay::amend(&self.cache, held, |entry| entry.owners.iter().any(|owner| *owner.uid == *uid))
    }
}

impl<K: DeserializeOwned + 'static> Store<K> {
    /// The object of a name.
    pub fn get(&self, object: &ObjectRef<K>) -> Option<Arc<K>> {
        self.decode(&self.entry(&object.key)?)
    }

    /// Every object, by namespace and name, decoded one at a time. The store may change meanwhile; the
    /// objects are those that it held at the call.
    pub fn iter(&self) -> impl Iterator<Item = Arc<K>> {
        self.entries(&Filter::default()).into_iter().filter_map(|entry| self.decode(&entry))
    }

    /// As [`iter`](Self::iter), all at once. Decoded objects take many times the room of cached ones.
    pub fn state(&self) -> Vec<Arc<K>> {
        self.iter().collect()
    }

    /// The objects in a namespace.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.select(Some(namespace), &LabelSelector::default())
    }

    /// The objects whose labels match, in one namespace or in all. Only those are decoded.
    pub fn select(&self, namespace: Option<&str>, labels: &LabelSelector) -> Vec<Arc<K>> {
        self.decode_all(
            &self.entries(&Filter { namespace: namespace.map(Into::into), labels: labels.clone() }),
        )
    }

    /// The objects with an owner reference to `owner`; if it has a namespace, only those in it.
    pub fn owned_by(&self, owner: &impl kube::Resource) -> Vec<Arc<K>> {
        let (uid, namespace) = (owner.meta().uid.as_deref(), owner.meta().namespace.as_deref());
        let mut owned = uid.map(|uid| self.entries_owned_by(uid)).unwrap_or_default();
        owned.retain(|entry| namespace.is_none() || entry.key.namespace() == namespace);
        self.decode_all(&owned)
    }

    /// Adds an index, which finds each object under the terms that `terms` gives for it.
    ///
    /// It lasts as long as the cache, so make it once. `terms` runs on every change and must be quick.
    pub fn index<T>(&self, terms: impl Fn(&K) -> T + Send + Sync + 'static) -> Index<K>
    where
        T: IntoIterator<Item: Into<String>>,
    {
        // The cache owns the indexer, which must not own it in turn.
        let cache = Arc::downgrade(&self.cache);
        let indexer: Indexer = Arc::new(move |entry| {
            let object = cache.upgrade().and_then(|cache| cache.decode::<K>(entry).ok());
            object.iter().flat_map(&terms).map(|term| Arc::from(term.into())).collect()
        });
        Index { number: self.cache.add_index(indexer.clone()), indexer, store: self.clone() }
    }

    /// The cache's changes after a cursor; with none, its present objects first.
    ///
    /// Every change comes at least once, and in order for each object. The stream has no end, but for
    /// an error if its reader falls too far behind or the cursor cannot be honoured.
    pub fn changes(
        &self,
        after: Option<Cursor>,
    ) -> impl Stream<Item = Result<Changed<K>, CursorError>> + use<K> {
        let next_page = |(cache, cursor): (Arc<Cache>, Option<Cursor>)| async move {
            cache.completed().await;
            let mut changes = cache.changes();
            let page = cache.feed_page(&Filter::default(), cursor.as_ref(), STREAM_BATCH)?;
            if page.items.is_empty() {
                _ = changes.changed().await;
            }
            Ok(Some((page.items, (cache, Some(page.cursor)))))
        };
        let store = self.clone();
        stream::try_unfold((self.cache.clone(), after), next_page).flat_map(move |page| {
            let changes: Vec<_> = match page {
                Ok(items) => items.into_iter().map(|item| Ok(store.typed(item))).collect(),
                Err(error) => vec![Err(error)],
            };
            stream::iter(changes)
        })
    }

    fn typed(&self, (change, cursor): (Change, Cursor)) -> Changed<K> {
        let reference = ObjectRef::from_key(change.object.key.clone());
        Changed {
            change_type: ChangeType::of(&change),
            reference,
            object: self.decode(&change.object),
            cursor,
        }
    }

    fn decode(&self, entry: &Arc<Entry>) -> Option<Arc<K>> {
        self.cache.decode(entry).ok().map(Arc::new)
    }

    fn decode_all(&self, entries: &[Arc<Entry>]) -> Vec<Arc<K>> {
        entries.iter().filter_map(|entry| self.decode(entry)).collect()
    }
}

/// Finds objects by terms of your own. Made by [`Store::index`]; cheap to clone.
pub struct Index<K> {
    store: Store<K>,
    number: usize,
    indexer: Indexer,
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), number: self.number, indexer: self.indexer.clone() }
    }
}

impl<K: DeserializeOwned + 'static> Index<K> {
    /// The objects under a term.
    pub fn get(&self, term: &str) -> Vec<Arc<K>> {
        self.store.decode_all(&self.entries(term))
    }

    /// The names of the objects under a term, which cost no decoding.
    pub fn refs(&self, term: &str) -> Vec<ObjectRef<K>> {
        self.entries(term).iter().map(|entry| ObjectRef::from_key(entry.key.clone())).collect()
    }

    fn entries(&self, term: &str) -> Vec<Arc<Entry>> {
        let cache = &self.store.cache;
        let has_term = |entry: &Arc<Entry>| (self.indexer)(entry).iter().any(|own| **own == *term);
        Overlay::amend(cache, cache.indexed(self.number, term), has_term)
    }
}

/// One item of [`Store::changes`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Changed<K> {
    /// What happened.
    pub change_type: ChangeType,
    /// To which object.
    pub reference: ObjectRef<K>,
    /// Its new state or, if deleted, its last. `None` if that does not fit `K`.
    pub object: Option<Arc<K>>,
    /// Where to go on from, once this change has been dealt with.
    pub cursor: Cursor,
}

/// What happened to an object in a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeType {
    /// It was created, or came into scope.
    Added,
    /// It changed.
    Modified,
    /// It was deleted, or left the scope.
    Deleted,
}

impl ChangeType {
    pub(crate) fn of(change: &Change) -> Self {
        match change {
            Change { deleted: true, .. } => Self::Deleted,
            Change { before: None, .. } => Self::Added,
            _ => Self::Modified,
        }
    }
}
