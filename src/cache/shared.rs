//! One cache, shared by every controller and reader that asks for its selection.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::sync::{broadcast, watch};

use super::{
    ApiClient, ApiError, Bookmark, Change, Command, Cursor, CursorError, Entry, FeedPage, Filter, ListPage,
    ObjectKey, Resource, Selection, Version, WatchState,
    history::DEFAULT_HISTORY_BYTES,
    intake::Intake,
    scope::Storage,
    source::Source,
    status::{MAX_UNDECODABLE_NAMED, Undecodable, WatchStatus, summarise},
    view::{Terms, View},
    wire::Sent,
};

/// What a cache tells its observers, once it is in the view.
#[derive(Clone, Copy)]
pub(crate) enum News<'a> {
    /// One event of a watch.
    Event(&'a Change),
    /// A difference that a relist found. It may stand for several events.
    Difference(&'a Change),
    /// The view has been replaced after a rewind.
    Rewound,
}

type Observer = Box<dyn Fn(News<'_>) + Send + Sync>;
pub(super) type Indexer = Arc<dyn Fn(&Arc<Entry>) -> Terms + Send + Sync>;

/// What the askers for a cache want of it, together.
#[derive(Default)]
pub(super) struct Wishes {
    pub hidden: bool,
    pub storage: Storage,
    pub used_by: Vec<String>,
}

/// Held while a change is planned, applied and announced, so that all see changes in one order.
#[derive(Default)]
struct Publisher {
    indexers: Vec<Indexer>,
    observers: Vec<Observer>,
}

pub(crate) struct Cache {
    pub selection: Selection,
    pub(super) api: ApiClient,
    pub(super) view: RwLock<View>,
    pub(super) wishes: Mutex<Wishes>,
    pub(super) intake: Mutex<Intake>,
    pub(super) commands: broadcast::Sender<Command>,
    pub(super) given_name: OnceLock<String>,
    /// Set if the view is exactly the one that a drained process left.
    pub(super) seamless: OnceLock<()>,
    pub(super) created_at: jiff::Timestamp,
    discovered_name: OnceLock<String>,
    guessed_name: String,
    resource: RwLock<Option<Arc<Resource>>>,
    publisher: Mutex<Publisher>,
    watches: Mutex<Vec<WatchStatus>>,
    changed: watch::Sender<()>,
    /// Shared by all caches, and marked when one's availability may have changed.
    health: watch::Sender<()>,
}

/// Why a cache cannot be relied on right now.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the cache {cache} is not ready: {cause}")]
pub(crate) struct Unavailable {
    pub cache: String,
    pub cause: String,
}

impl Cache {
    pub(super) fn new(api: ApiClient, selection: Selection, health: watch::Sender<()>) -> Self {
        let status = |namespace: Option<&str>| WatchStatus {
            namespace: namespace.map(Into::into),
            ..Default::default()
        };
        let watches: Vec<_> = selection.watches().into_iter().map(status).collect();
        Self {
            api,
            view: RwLock::new(View::new(watches.len(), DEFAULT_HISTORY_BYTES)),
            wishes: Mutex::default(),
            intake: Mutex::new(Intake::new(&selection, Storage::default())),
            commands: broadcast::Sender::new(16),
            given_name: OnceLock::new(),
            seamless: OnceLock::new(),
            created_at: jiff::Timestamp::now(),
            discovered_name: OnceLock::new(),
            guessed_name: selection.default_name(&selection.kind.guessed_plural()),
            resource: RwLock::default(),
            publisher: Mutex::default(),
            watches: Mutex::new(watches),
            changed: watch::Sender::new(()),
            health,
            selection,
        }
    }

    pub fn name(&self) -> &str {
        self.given_name.get().map_or_else(|| self.default_name(), String::as_str)
    }

    pub(super) fn default_name(&self) -> &str {
        self.discovered_name.get().unwrap_or(&self.guessed_name)
    }

    pub fn is_exposed(&self) -> bool {
        !self.wishes.lock().hidden
    }

    pub fn used_by(&self) -> Vec<String> {
        self.wishes.lock().used_by.clone()
    }

    pub fn note_user(&self, controller: &str) {
        let used_by = &mut self.wishes.lock().used_by;
        if !used_by.iter().any(|user| user == controller) {
            used_by.push(controller.to_owned());
        }
    }

    pub(super) fn storage(&self) -> Storage {
        self.wishes.lock().storage
    }

    /// Only before the cache starts.
    pub(super) fn store_as(&self, storage: Storage) {
        self.wishes.lock().storage = storage;
        *self.intake.lock() = Intake::new(&self.selection, storage);
        self.view.write().history.budget = storage.feed_history.unwrap_or(DEFAULT_HISTORY_BYTES);
    }

    pub fn resumed_seamlessly(&self) -> bool {
        self.seamless.get().is_some()
    }

    /// `None` until discovery has found the kind, which it has once the cache is complete.
    pub fn resource(&self) -> Option<Arc<Resource>> {
        self.resource.read().clone()
    }

    /// For the end of a "not found": what is wrong with the key's namespace, if anything.
    pub fn namespace_hint(&self, key: &ObjectKey) -> &'static str {
        let covers = |watched: &Option<&str>| watched.is_none() || *watched == key.namespace();
        match self.resource().map(|resource| (resource.namespaced, key.namespace())) {
            Some((true, None)) => "; objects of this kind have a namespace, which must be given",
            Some((false, Some(_))) => "; objects of this kind are cluster-scoped, so their namespace is `-`",
            Some((true, Some(_))) if !self.selection.watches().iter().any(covers) => {
                "; that namespace is not watched"
            }
            _ => "",
        }
    }

    pub(super) async fn discover(&self) -> Result<(), ApiError> {
        let resource = Resource::discover(&self.api, &self.selection.kind).await?;
        if !resource.namespaced && !self.selection.namespaces.is_empty() {
            return Err(ApiError::NotNamespaced(resource.kind));
        }
        self.discovered_name.get_or_init(|| self.selection.default_name(&resource.plural));
        *self.resource.write() = Some(Arc::new(resource));
        Ok(())
    }

    pub(super) fn source<'a>(&'a self, namespace: Option<&'a str>) -> Result<Source<'a>, ApiError> {
        let resource =
            self.resource().ok_or_else(|| ApiError::NotServed(self.selection.kind.clone(), None))?;
        Ok(Source { api: &self.api, resource, selection: &self.selection, namespace })
    }

    pub fn tell(&self, command: Command) {
        // A cache that has not started will list anyway.
        _ = self.commands.send(command);
    }
}

/// Reading.
impl Cache {
    pub fn len(&self) -> usize {
        self.view.read().len()
    }

    pub fn bytes(&self) -> usize {
        self.view.read().bytes
    }

    /// What the view holds. A reconciler reads through a [`Store`](super::Store), which also has its writes.
    pub fn held(&self, key: &ObjectKey) -> Option<Arc<Entry>> {
        self.view.read().get(key).cloned()
    }

    pub fn select(&self, filter: &Filter) -> Vec<Arc<Entry>> {
        let view = self.view.read();
        let entries = view.range(filter.namespace.as_deref(), None);
        entries.filter(|entry| filter.labels.matches(&entry.labels)).cloned().collect()
    }

    pub fn indexed(&self, index: usize, term: &str) -> Vec<Arc<Entry>> {
        self.view.read().indexed(index, term)
    }

    pub fn list_page(
        &self,
        filter: &Filter,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<ListPage, CursorError> {
        self.view.read().list_page(filter, cursor, limit)
    }

    pub fn feed_page(
        &self,
        filter: &Filter,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<FeedPage, CursorError> {
        self.view.read().feed_page(filter, cursor, limit)
    }

    /// Marked whenever the view or its position moves.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Decodes an entry, and names it in the status if that fails.
    pub fn decode<K: DeserializeOwned>(&self, entry: &Arc<Entry>) -> Result<K, String> {
        entry.decode().map_err(|error| {
            let mut view = self.view.write();
            let current = view.get(&entry.key).is_some_and(|held| Arc::ptr_eq(held, entry));
            if current && view.undecodable.insert(entry.key.clone(), error.clone()).is_none() {
                tracing::warn!(cache = self.name(), object = ?entry.key, error, "an object cannot be decoded");
            }
            format!("{} {} cannot be decoded: {error}", self.selection.kind.kind, entry.key)
        })
    }
}

/// Health.
impl Cache {
    /// Whether there is a whole view to read, however old.
    pub fn complete(&self) -> Result<(), Unavailable> {
        self.require(|watch| watch.complete)
    }

    /// Whether the view is whole and being kept current, so that runs may rely on it.
    pub fn available(&self) -> Result<(), Unavailable> {
        self.require(is_available)
    }

    fn require(&self, good: impl Fn(&WatchStatus) -> bool) -> Result<(), Unavailable> {
        let watches = self.watches.lock();
        let worst = watches.iter().filter(|watch| !good(watch)).max_by_key(|watch| watch.progress.state);
        worst.map_or(Ok(()), |watch| {
            let cause =
                watch.progress.last_error.clone().unwrap_or_else(|| "it is still being filled".into());
            Err(Unavailable { cache: self.name().to_owned(), cause })
        })
    }

    /// Waits until the cache is complete.
    pub async fn completed(&self) {
        let mut health = self.health.subscribe();
        while self.complete().is_err() {
            _ = health.changed().await;
        }
    }

    pub fn bookmark(&self) -> Bookmark {
        let mut watches = self.watches.lock().clone();
        let view = self.view.read();
        for (watch, position) in watches.iter_mut().zip(&view.positions) {
            watch.progress.resource_version = position.as_ref().map(Version::to_string);
        }
        let named = view.undecodable.iter().take(MAX_UNDECODABLE_NAMED).map(|(key, error)| Undecodable {
            namespace: key.namespace().map(Into::into),
            name: key.name().into(),
            error: error.clone(),
        });
        let (undecodable_count, undecodable) = (view.undecodable.len(), named.collect());
        Bookmark { progress: summarise(&watches), watches, undecodable_count, undecodable }
    }

    pub(super) fn update_status(&self, watch: usize, change: impl FnOnce(&mut WatchStatus)) {
        let status = &mut self.watches.lock()[watch];
        let before = (status.complete, is_available(status));
        change(status);
        if before != (status.complete, is_available(status)) {
            self.health.send_replace(());
        }
    }
}

fn is_available(watch: &WatchStatus) -> bool {
    watch.complete && watch.progress.state != WatchState::Retrying
}

/// Writing.
impl Cache {
    /// Observers run on the reflector's task, so they must be quick. A first list is no news.
    pub fn observe(&self, observer: impl Fn(News<'_>) + Send + Sync + 'static) {
        self.publisher.lock().observers.push(Box::new(observer));
    }

    /// Adds an index, which changes in one step with the objects, and gives its number.
    pub fn add_index(&self, indexer: Indexer) -> usize {
        let mut publisher = self.publisher.lock();
        let entries = self.select(&Filter::default());
        let terms =
            entries.iter().map(|entry| (entry.key.clone(), self.guarded(|| indexer(entry)))).collect();
        publisher.indexers.push(indexer);
        self.view.write().add_index(terms)
    }

    pub(super) fn take(&self, json: &str) -> serde_json::Result<Arc<Entry>> {
        Sent::parse(json).map(|sent| self.take_parsed(sent))
    }

    pub(super) fn take_parsed(&self, sent: Sent<'_>) -> Arc<Entry> {
        self.intake.lock().take(sent, |key| self.held(key))
    }

    pub(super) fn put(&self, watch: usize, entry: Arc<Entry>, deleted: bool) {
        let version = entry.version.clone();
        self.publish(
            watch,
            &version,
            |change| Some(News::Event(change)),
            |view| {
                let mut changes = Vec::new();
                if deleted {
                    view.plan_delete(entry, &mut changes)
                } else {
                    view.plan_put(entry, &mut changes)
                }
                changes
            },
        );
    }

    pub(super) fn bookmark_at(&self, watch: usize, version: &Version) {
        self.publish(watch, version, |_| None, |_| Vec::new());
    }

    /// Replaces a watch's objects in one step.
    pub(super) fn replace(&self, watch: usize, listed: Vec<Arc<Entry>>, version: &Version) {
        let first = self.view.read().positions[watch].is_none();
        let namespace = self.selection.watches()[watch];
        let plan = |view: &View| view.plan_replace(namespace, listed);
        self.publish(watch, version, |change| (!first).then_some(News::Difference(change)), plan);
    }

    pub(super) fn announce_rewind(&self) {
        self.announce(&self.publisher.lock(), News::Rewound);
    }

    fn publish(
        &self,
        watch: usize,
        version: &Version,
        news: impl Fn(&Change) -> Option<News<'_>>,
        plan: impl FnOnce(&View) -> Vec<Change>,
    ) {
        let publisher = self.publisher.lock();
        let changes = plan(&self.view.read());
        // Indexers are the user's code and may read the cache, so they run before it is locked.
        let terms_of = |change: &Change| {
            let indexers = publisher.indexers.iter().filter(|_| !change.deleted);
            indexers.map(|indexer| self.guarded(|| indexer(&change.object))).collect()
        };
        let terms: Vec<Vec<Terms>> = changes.iter().map(terms_of).collect();
        let is_real = |change: &Change| {
            change.deleted || !change.before.as_ref().is_some_and(|before| change.object.completes(before))
        };

        let mut view = self.view.write();
        for (change, terms) in changes.iter().zip(terms) {
            view.apply(change, terms);
            if is_real(change) {
                view.history.push(change);
            }
        }
        view.positions[watch] = Some(version.clone());
        drop(view);

        for change in changes.iter().filter(|change| is_real(change)) {
            if change.object.too_deep && !change.deleted {
                let (object, error) = (&change.object.key, Entry::too_deep_message());
                tracing::warn!(cache = self.name(), ?object, error, "an object cannot be decoded");
            }
            news(change).into_iter().for_each(|news| self.announce(&publisher, news));
        }
        self.changed.send_replace(());
    }

    fn announce(&self, publisher: &Publisher, news: News<'_>) {
        publisher.observers.iter().for_each(|observer| self.guarded(|| observer(news)));
    }

    /// A panic in the user's code must not end the watch.
    fn guarded<T: Default>(&self, call: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
            let panic = crate::text::panic_message(&*panic);
            tracing::error!(cache = self.name(), panic, "a mapping or index function panicked");
            T::default()
        })
    }
}
