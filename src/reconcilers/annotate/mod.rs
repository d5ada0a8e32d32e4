//! Rings another operator, by writing the annotation that makes it act.

mod marks;
mod poke;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use self::poke::Progress;
pub(crate) use self::poke::{Acknowledgement, Poke};
use crate::{
    Action, Failure, Run,
    backoff::Backoff,
    cache::{ApiClient, ApiError, Cache, ObjectKey},
};

const RETRY: Backoff = Backoff { first: Duration::from_millis(200), cap: Duration::from_secs(5) };

/// How long a shutdown waits for an operator. A run that was cancelled instead would tell its caller to
/// trigger again, and so to poke twice.
const PARTING_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Annotator {
    pub api: ApiClient,
    pub primary: Arc<Cache>,
    pub field_manager: String,
    pub poke: Poke,
    /// With `until: handled`.
    pub awaited: Option<Acknowledgement>,
    /// For the write and the wait together.
    pub timeout: Duration,
    pub draining: CancellationToken,
}

impl Annotator {
    /// Every failure is final. A later run would write a new value, and could not know whether this
    /// one's had arrived after all; so the retries happen here, with one value.
    pub async fn reconcile(object: Arc<Value>, this: Arc<Self>) -> Result<Action, Failure> {
        this.ring(&object).await.map(|()| Action::await_change()).map_err(Failure::terminal)
    }

    async fn ring(&self, object: &Value) -> Result<(), String> {
        let run = Run::current().ok_or("annotate was called outside a run")?;
        let resource = self.primary.resource().ok_or("the kind has not been discovered")?;
        let metadata = &object["metadata"];
        let key =
            ObjectKey::new(metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default());
        let target = Target {
            annotator: self,
            path: resource.object_path(&key),
            key,
            uid: &metadata["uid"],
            deadline: Instant::now() + self.timeout,
        };

        let now = Timestamp::now();
        let written = match marks::update(object, &run.errand(), now) {
            Some(marks) => Some(target.write(&self.poke.patch(object, now), marks).await?),
            None => {
                run.note_repeat();
                None
            }
        };
        let Some(awaited) = &self.awaited else { return Ok(()) };
        let stopping = self.draining.cancelled().then(|()| sleep(PARTING_WAIT));
        tokio::select! {
            outcome = run.linger(target.acknowledged(awaited, written)) => outcome.unwrap_or(Ok(())),
            () = stopping => Err("written, but Doorbell stopped before it was handled".into()),
        }
    }
}

/// One object, for the length of one run.
struct Target<'a> {
    annotator: &'a Annotator,
    key: ObjectKey,
    path: String,
    uid: &'a Value,
    deadline: Instant,
}

impl Target<'_> {
    async fn write(&self, poke: &Value, marks: Value) -> Result<Value, String> {
        let Annotator { api, field_manager, .. } = self.annotator;
        let mut patch = poke.clone();
        patch["metadata"]["uid"] = self.uid.clone();
        if !marks.is_null() {
            patch["metadata"]["annotations"][marks::ANNOTATION] = marks;
        }
        let path = format!("{}?fieldManager={field_manager}", self.path);
        let write = || api.write(Method::PATCH, &path, "application/merge-patch+json", &patch);
        let written = self.persist(write).await.map_err(|cause| format!("cannot annotate it: {cause}"))?;
        if !contains(&written, poke) {
            return Err("the API server dropped the annotation: is the preset meant for this kind?".into());
        }
        Ok(written)
    }

    /// The cache may hold metadata alone, so it only says when to look again.
    async fn acknowledged(&self, awaited: &Acknowledgement, written: Option<Value>) -> Result<(), String> {
        let Annotator { primary, timeout, .. } = self.annotator;
        let cached_version = || primary.held(&self.key).map(|entry| entry.version.as_str().to_owned());
        let mut changes = primary.changes();
        // The cache may be ahead of the answer to the write, so no version of its own is known to be old.
        let mut noticed = Some(String::new());
        let mut object = match &written {
            Some(written) => written.clone(),
            None => self.read().await?,
        };
        loop {
            let missing = match awaited.progress(written.as_ref(), &object) {
                Progress::Handled => return Ok(()),
                Progress::Failed(why) => return Err(why),
                Progress::Waiting(missing) => missing,
            };
            let news = async {
                let read = object["metadata"]["resourceVersion"].as_str();
                while cached_version() == noticed || cached_version().as_deref() == read {
                    _ = changes.changed().await;
                }
                noticed = cached_version();
                self.read().await
            };
            let late = |_| {
                format!("written, but not handled within {}: {missing}", humantime::format_duration(*timeout))
            };
            object = timeout_at(self.deadline, news).await.map_err(late)??;
        }
    }

    async fn read(&self) -> Result<Value, String> {
        let read = self.persist(|| self.annotator.api.get(&self.path)).await;
        let object = read.map_err(|cause| format!("written, but cannot be read again: {cause}"))?;
        if object["metadata"]["uid"] != *self.uid {
            return Err("written, but then deleted and created anew".into());
        }
        Ok(object)
    }

    /// Tries again while the fault may pass and there is time.
    async fn persist<F>(&self, call: impl Fn() -> F) -> Result<Value, ApiError>
    where
        F: Future<Output = Result<Value, ApiError>>,
    {
        let mut last = ApiError::TimedOut(self.annotator.timeout);
        let attempts = async {
            let mut failures = 0;
            loop {
                last = match call().await {
                    Err(error) if error.code().is_none_or(|code| code == 429 || code >= 500) => error,
                    outcome => return outcome,
                };
                failures += 1;
                let pause = RETRY.after(failures, &mut fastrand::Rng::new());
                sleep(last.retry_after().unwrap_or(pause)).await;
            }
        };
        let outcome = timeout_at(self.deadline, attempts).await;
        outcome.unwrap_or(Err(last))
    }
}

fn contains(whole: &Value, part: &Value) -> bool {
    match part.as_object() {
        Some(fields) => fields.iter().all(|(name, part)| contains(&whole[name], part)),
        None => whole == part,
    }
}

/// `{"a": {"b": leaf}}` for the path `a`, `b`.
fn nested(path: &[&str], leaf: Value) -> Value {
    path.iter().rev().fold(leaf, |inner, name| json!({(*name): inner}))
}
