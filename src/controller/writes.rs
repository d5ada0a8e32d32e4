//! A kube client that notes what each run writes, so that the object's next run can be shown it.

use http::{Method, Request, Response};
use kube::{Client, client::Body};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Run, ledger::Authorship};
use crate::cache::{Cache, Expectation, Expected, Header, Labels, ObjectKey, Version};

/// A run's writes past this many are made, but not waited for.
const MAX_WRITES_NOTED: usize = 10_000;

pub(super) struct Write {
    pub expectation: Expectation,
    pub on_primary: bool,
    pub authorship: Authorship,
    pub finalizers: usize,
}

pub(super) fn noting_client(client: Client) -> Client {
    let (namespace, valid_until) = (client.default_namespace().to_owned(), *client.valid_until());
    // kube polls the service's future on the caller's task, where the run is known.
    let service = tower::service_fn(move |request| send(client.clone(), request));
    Client::new(service, namespace).with_valid_until(valid_until)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let Some((Run(run), target)) = Run::current().zip(Target::of(&request)) else {
        return client.send(request).await;
    };
    let on_primary = target.is_in(&run.engine.primary) && target.key.as_ref() == Some(&run.key);
    if on_primary && let Some(checked) = &run.checked {
        checked.cancelled().await;
    }
    let touched = run.engine.readable_caches().into_iter().filter(|cache| target.is_in(cache));
    let held_version = |cache: &Cache| Some(cache.held(target.key.as_ref()?)?.version.clone());
    let touched: Vec<_> = touched.map(|cache| (held_version(&cache), cache)).collect();

    let (request, pin) = if on_primary { with_its_pin(request).await? } else { (request, None) };
    let response = client.send(request).await?;
    if touched.is_empty() || !response.status().is_success() {
        return Ok(response);
    }
    let (parts, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    let mut writes = run.writes.lock();
    for written in target.written(&body) {
        for (before, cache) in &touched {
            let state = written.as_seen_by(cache);
            let changed_nothing = before.clone().is_some_and(|before| state == Expected::Version(before));
            if !changed_nothing && writes.len() < MAX_WRITES_NOTED {
                let moved_on = pin.clone().is_some_and(|pin| state != Expected::Version(pin));
                let authorship = if moved_on { Authorship::Certain } else { Authorship::Likely };
                let expectation = Expectation { cache: cache.clone(), key: written.key.clone(), state };
                writes.push(Write { expectation, on_primary, authorship, finalizers: written.finalizers });
            }
        }
    }
    Ok(Response::from_parts(parts, body.into()))
}

/// The request, and the version that it requires its object to have.
async fn with_its_pin(request: Request<Body>) -> kube::Result<(Request<Body>, Option<Version>)> {
    let (parts, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let pin = serde_json::from_slice::<Header<'_>>(&body).ok().map(|header| header.metadata.resource_version);
    Ok((Request::from_parts(parts, body.into()), pin.filter(|pin| !pin.as_str().is_empty())))
}

/// What a request writes to.
#[derive(Debug, PartialEq)]
struct Target {
    group: String,
    plural: String,
    namespace: Option<String>,
    /// `None` for a collection.
    key: Option<ObjectKey>,
    deletes: bool,
}

/// An object as a write left it.
struct Written {
    key: ObjectKey,
    state: Expected,
    labels: Labels,
    finalizers: usize,
}

impl Target {
    fn of<B>(request: &Request<B>) -> Option<Self> {
        let dry_run = request.uri().query().is_some_and(|query| query.contains("dryRun=All"));
        if request.method().is_safe() || dry_run {
            return None;
        }
        let segments: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let (group, rest) = match segments.as_slice() {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status"] => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let (plural, name) = match rest {
            [plural] => (plural, None),
            [plural, name] | [plural, name, "status"] => {
                (plural, Some(percent_decode_str(name).decode_utf8_lossy()))
            }
            _ => return None,
        };
        Some(Self {
            group: group.into(),
            plural: (*plural).into(),
            namespace: namespace.map(Into::into),
            key: name.map(|name| ObjectKey::new(namespace, &name)),
            deletes: request.method() == Method::DELETE,
        })
    }

    fn is_in(&self, cache: &Cache) -> bool {
        cache.selection.kind.group() == self.group
            && cache.selection.watch_of(self.namespace.as_deref()).is_some()
            && cache.resource().is_some_and(|resource| resource.plural == self.plural)
    }

    fn written(&self, answer: &[u8]) -> Vec<Written> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }

        if self.deletes && self.key.is_none() {
            let items = serde_json::from_slice::<List<'_>>(answer).map(|list| list.items).unwrap_or_default();
            return items.iter().filter_map(|item| self.object(item.get().as_bytes())).collect();
        }
        self.object(answer).or_else(|| self.deletion(answer)).into_iter().collect()
    }

    fn object(&self, json: &[u8]) -> Option<Written> {
        let Header { metadata, .. } = serde_json::from_slice(json).ok()?;
        // The write that lets an object go answers with its old version, so that cannot be waited for.
        let lingers = metadata.finalizers() > 0 || metadata.deletion_grace_period_seconds.unwrap_or(0) > 0;
        let gone = if metadata.deletion_timestamp.is_some() { !lingers } else { self.deletes };
        (!metadata.name.is_empty()).then(|| Written {
            key: metadata.key(),
            labels: metadata
                .labels
                .and_then(|json| serde_json::from_str(json.get()).ok())
                .unwrap_or_default(),
            finalizers: metadata.finalizers(),
            state: match gone {
                true => Expected::Gone(Some(metadata.uid.as_ref().into())),
                false => Expected::Version(metadata.resource_version.clone()),
            },
        })
    }

    /// Most deletions answer with a `Status`.
    fn deletion(&self, json: &[u8]) -> Option<Written> {
        let details =
            serde_json::from_slice::<kube::core::Status>(json).ok().filter(|_| self.deletes)?.details;
        let uid = details.map(|details| details.uid).filter(|uid| !uid.is_empty()).map(Into::into);
        Some(Written {
            key: self.key.clone()?,
            state: Expected::Gone(uid),
            labels: Labels::default(),
            finalizers: 0,
        })
    }
}

impl Written {
    fn as_seen_by(&self, cache: &Cache) -> Expected {
        match self.state {
            Expected::Version(_) if !cache.selection.labels.matches(&self.labels) => Expected::Gone(None),
            _ => self.state.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_its_resource_and_object() {
        let target = |path: &str| {
            let target = Target::of(&Request::patch(path).body(()).unwrap())?;
            Some(format!("{} {} {:?}", target.group, target.plural, target.key))
        };
        let found = |text: &str| Some(text.to_owned());
        assert_eq!(target("/api/v1/namespaces/a/pods/b/status?x=1"), found(r#" pods Some("a/b")"#));
        assert_eq!(target("/apis/apps/v1/namespaces/a/deployments"), found("apps deployments None"));
        assert_eq!(target("/api/v1/namespaces/a"), found(r#" namespaces Some("a")"#));
        assert_eq!(target("/api/v1/namespaces/a/status"), found(r#" namespaces Some("a")"#));
        assert_eq!(target("/apis/x.io/v1/roles/system%3Anode"), found(r#"x.io roles Some("system:node")"#));
        assert_eq!(target("/api/v1/namespaces/a/pods/b/exec"), None);
        assert_eq!(target("/api/v1/namespaces/a/pods/b?dryRun=All"), None);
    }
}
