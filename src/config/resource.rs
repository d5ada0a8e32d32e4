//! A kind of object and the part of it that is watched.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Key, Problems, Size};
use crate::LabelSelector;
use crate::cache::Kind;
use crate::expr::Expr;
use crate::reconcilers::children::Update;

/// A kind of Kubernetes object, and which of them to watch.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Resource {
    /// As in a manifest: `v1`, `apps/v1`, `example.com/v1`.
    pub(crate) api_version: String,
    /// As in a manifest: `ConfigMap`.
    pub(crate) kind: String,
    /// For RBAC, where the plural is not the usual English one.
    pub(crate) plural: Option<String>,
    /// The cache's name; `plural[.group]` by default. Two scopes of one kind need one.
    pub(crate) name: Option<String>,
    /// The namespaces to watch; all by default.
    pub(crate) namespaces: Option<Vec<String>>,
    /// As for `kubectl get -l`.
    pub(crate) label_selector: Option<String>,
    /// As for `kubectl get --field-selector`.
    pub(crate) field_selector: Option<String>,
    /// Fetch and keep only the objects' metadata; by default, only for a primary of `annotate`.
    pub(super) metadata_only: Option<bool>,
    /// Serve the objects over REST; true by default.
    pub(crate) expose: Option<bool>,
    /// Keep `metadata.managedFields`, which is dropped by default.
    #[serde(default)]
    pub(crate) keep_managed_fields: bool,
    /// Fill the cache from a streaming list instead of a paged one.
    #[serde(default)]
    pub(crate) streaming_list: bool,
    /// Keep the objects compressed in memory; true by default.
    pub(crate) compress: Option<bool>,
    /// How much history the change feed keeps; `16Mi` by default.
    pub(crate) feed_history: Option<Size>,
    /// In `owns` only: what to do with a child that differs; `InPlace` by default.
    pub(crate) update: Option<Update>,
    /// In `watches` only: CEL that gives the names of the objects to which the primary, `object`, refers.
    pub(crate) names: Option<String>,
}

/// Where a resource is named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Cache,
    Primary,
    Owned,
    Watched,
}

impl Resource {
    pub(crate) fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    /// The `apiVersion` and `kind` of each.
    pub(crate) fn names_of(resources: &[Self]) -> Vec<(&str, &str)> {
        resources.iter().map(|resource| (&*resource.api_version, &*resource.kind)).collect()
    }

    /// Empty for the core group.
    pub(crate) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub(crate) fn metadata_only(&self) -> bool {
        self.metadata_only.unwrap_or(false)
    }

    pub(super) fn check(&self, at: &Key, role: Role, problems: &mut Problems) {
        let version = self.api_version.split_once('/').map_or(&*self.api_version, |(_, version)| version);
        if !is_dns_label(version)
            || (version != self.api_version && !self.group().split('.').all(is_dns_label))
        {
            let message = format!("{:?} is not an API version, such as v1 or apps/v1", self.api_version);
            problems.add(&at.key("apiVersion"), message);
        }
        if !is_dns_label(&self.kind.to_ascii_lowercase()) {
            problems.add(&at.key("kind"), format!("{:?} is not a kind, such as ConfigMap", self.kind));
        }
        if let Some(plural) = self.plural.as_ref().filter(|plural| !is_dns_label(plural)) {
            problems.add(&at.key("plural"), format!("{plural:?} is not a plural, such as configmaps"));
        }
        if let Some(name) = &self.name {
            problems.check_name(&at.key("name"), name);
        }
        if let Some(namespaces) = &self.namespaces {
            if namespaces.is_empty() {
                problems
                    .add(&at.key("namespaces"), "the list is empty; leave it out to watch every namespace");
            }
            for (at, namespace) in
                at.key("namespaces").items(namespaces).filter(|(_, name)| !is_dns_label(name))
            {
                problems.add(&at, format!("{namespace:?} is not the name of a namespace"));
            }
        }
        if let Some(selector) = &self.label_selector {
            problems.take(&at.key("labelSelector"), selector.parse::<LabelSelector>());
        }
        if let Some(selector) = self.field_selector.as_ref().filter(|selector| !is_field_selector(selector)) {
            let message =
                format!("{selector:?} is not a field selector, such as status.phase!=Failed,spec.nodeName=a");
            problems.add(&at.key("fieldSelector"), message);
        }
        if self.update.is_some() && role != Role::Owned {
            problems.add(&at.key("update"), "only an entry of `owns` takes `update`");
        }
        if self.names.is_some() && role != Role::Watched {
            problems.add(&at.key("names"), "only an entry of `watches` takes `names`");
        }
        self.compile_names(at, problems);
    }

    pub(super) fn compile_names(&self, at: &Key, problems: &mut Problems) -> Option<Expr> {
        problems.take(&at.key("names"), Expr::compile_setting(self.names.as_ref()?, &["object"]))
    }

    fn is_same_watch(&self, other: &Self) -> bool {
        fn watch(resource: &Resource) -> impl PartialEq {
            let namespaces = resource.namespaces.iter().flatten().collect::<BTreeSet<_>>();
            let labels = resource.label_selector.as_deref().unwrap_or_default().parse::<LabelSelector>().ok();
            let selectors = (labels, resource.field_selector.as_deref().unwrap_or_default().trim());
            (&resource.api_version, &resource.kind, namespaces, selectors, resource.metadata_only())
        }
        watch(self) == watch(other)
    }

    fn has_same_default_name(&self, other: &Self) -> bool {
        (self.group(), &self.kind, self.metadata_only())
            == (other.group(), &other.kind, other.metadata_only())
    }
}

/// Each watch has one name, and each name one watch.
pub(super) fn check_cache_names(resources: &[(Key, Role, &Resource)], problems: &mut Problems) {
    // A name given in one place holds wherever the same watch is asked for.
    let name_of = |resource: &Resource| {
        resources.iter().find_map(|(.., other)| other.name.as_ref().filter(|_| other.is_same_watch(resource)))
    };
    for (position, (at, _, resource)) in resources.iter().enumerate() {
        let clash = resources[..position].iter().find_map(|(earlier_at, _, earlier)| {
            let same_watch = resource.is_same_watch(earlier);
            match (&resource.name, &earlier.name) {
                (Some(name), Some(other)) if name == other && !same_watch => {
                    Some(format!("duplicate name `{name}`: {earlier_at} gives it to another cache"))
                }
                (Some(name), Some(other)) if name != other && same_watch => {
                    Some(format!("this is the same watch as {earlier_at}, which calls it `{other}`"))
                }
                _ if same_watch || !resource.has_same_default_name(earlier) => None,
                _ => name_of(resource).or(name_of(earlier)).is_none().then(|| {
                    format!(
                        "{earlier_at} watches {} in another scope; give one of them a `name`",
                        resource.kind
                    )
                }),
            }
        });
        if let Some(message) = clash {
            problems.add(&at.key("name"), message);
        }
    }
}

/// Only the form: which fields a kind offers is for the API server to say.
fn is_field_selector(text: &str) -> bool {
    text.trim().replace("\\,", "").split(',').filter(|term| !term.is_empty()).all(|term| {
        let field = term.split_once('=').map_or("", |(field, _)| field.trim_end_matches('!'));
        !field.is_empty() && !field.contains(char::is_whitespace)
    })
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&text.len())
        && text.chars().all(allowed)
        && !text.starts_with('-')
        && !text.ends_with('-')
}
