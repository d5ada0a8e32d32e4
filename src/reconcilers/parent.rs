//! The object that a run is about.

use serde_json::{Value, json};

use crate::cache::{Kind, ObjectKey};

#[derive(Clone, Copy)]
pub(crate) struct Parent<'a> {
    pub(crate) kind: &'a Kind,
    pub(crate) object: &'a Value,
}

impl<'a> Parent<'a> {
    pub(crate) fn key(self) -> ObjectKey {
        key_of(self.object)
    }

    pub(crate) fn uid(self) -> &'a str {
        uid_of(self.object)
    }

    pub(crate) fn namespace(self) -> Option<&'a str> {
        self.object["metadata"]["namespace"].as_str()
    }

    /// Whether this very object, and not another of its name, is the controller of `child`.
    pub(crate) fn controls(self, child: &Value) -> bool {
        let mut owners = child["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        owners.any(|owner| owner["controller"] == true && owner["uid"] == self.uid())
            && self.namespace().is_none_or(|namespace| child["metadata"]["namespace"] == namespace)
    }

    pub(crate) fn owner_reference(self) -> Value {
        json!({
            "apiVersion": self.kind.api_version,
            "kind": self.kind.kind,
            "name": self.object["metadata"]["name"],
            "uid": self.uid(),
            "controller": true,
            "blockOwnerDeletion": true,
        })
    }
}

pub(crate) fn key_of(object: &Value) -> ObjectKey {
    let metadata = &object["metadata"];
    ObjectKey::new(metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default())
}

pub(crate) fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether a CRD defines the kind, going by its group. Built-in kinds have their own controllers.
pub(crate) fn is_custom(kind: &Kind) -> bool {
    kind.group().contains('.') && !kind.group().ends_with(".k8s.io")
}
