//! Kinds as users name them, and as discovery describes them.

use std::fmt;

use kube::core::{ApiResource, GroupVersionKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::{ApiClient, ApiError, ObjectKey};
use crate::suggest::closest;

/// An `apiVersion` and `kind`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Kind {
    pub api_version: String,
    pub kind: String,
}

impl Kind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::api_version(&()), &K::kind(&()))
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub(super) fn advice_if_missing(&self, alike: &Option<String>) -> String {
        // Only a group with a dot can be a CRD's.
        let doubt =
            if self.group().contains('.') { "is its CRD installed" } else { "is its apiVersion right" };
        alike
            .as_ref()
            .map_or_else(|| format!("{doubt}?"), |kind| format!("{doubt}, or did you mean `{kind}`?"))
    }

    pub fn is_secret(&self) -> bool {
        self.group().is_empty() && self.kind == "Secret"
    }

    /// The usual plural, for use until discovery has given the real one.
    pub fn guessed_plural(&self) -> String {
        ApiResource::from_gvk(&GroupVersionKind::gvk(self.group(), "", &self.kind)).plural
    }

    /// `plural[.group]`, as kubectl names a resource.
    pub fn qualify(&self, plural: &str) -> String {
        match self.group() {
            "" => plural.to_owned(),
            group => format!("{plural}.{group}"),
        }
    }

    fn root_path(&self) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let segments: Vec<_> = self.api_version.split('/').map(segment).collect();
        format!("/{root}/{}", segments.join("/"))
    }
}

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.api_version, self.kind)
    }
}

/// How the API server serves a [`Kind`].
#[derive(Clone, Debug)]
pub(crate) struct Resource {
    pub kind: Kind,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
}

impl Resource {
    pub async fn discover(api: &ApiClient, kind: &Kind) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Listing {
            resources: Vec<Listed>,
        }
        #[derive(Deserialize)]
        struct Listed {
            name: String,
            kind: String,
            namespaced: bool,
        }

        let resources = match api.get::<Listing>(&kind.root_path()).await {
            Err(error) if error.code() == Some(404) => Vec::new(),
            listing => listing?.resources,
        };
        let (subresources, resources): (Vec<_>, Vec<_>) =
            resources.iter().partition(|listed| listed.name.contains('/'));
        let found = resources.iter().find(|listed| listed.kind == kind.kind).ok_or_else(|| {
            let alike = closest(&kind.kind, resources.iter().map(|listed| &*listed.kind));
            ApiError::NotServed(kind.clone(), alike.map(Into::into))
        })?;
        Ok(Self {
            kind: kind.clone(),
            plural: found.name.clone(),
            namespaced: found.namespaced,
            has_status: subresources.iter().any(|listed| listed.name == format!("{}/status", found.name)),
        })
    }

    pub fn collection_path(&self, namespace: Option<&str>) -> String {
        let (root, plural) = (self.kind.root_path(), &self.plural);
        match namespace {
            Some(namespace) => format!("{root}/namespaces/{}/{plural}", segment(namespace)),
            None => format!("{root}/{plural}"),
        }
    }

    pub fn object_path(&self, key: &ObjectKey) -> String {
        format!("{}/{}", self.collection_path(key.namespace()), segment(key.name()))
    }
}

fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}
