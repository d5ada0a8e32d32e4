//! The custom resource that tests reconcile.

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ObjectMeta, TypeMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// An `App` of `example.com/v1`, whose spec and status may hold anything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct App {
    #[serde(flatten)]
    pub types: Option<TypeMeta>,
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub spec: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub status: Value,
}

impl App {
    pub fn new(name: &str, spec: Value) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Self { types: Some(TypeMeta::resource::<Self>()), metadata, spec, status: Value::Null }
    }
}

impl k8s_openapi::Resource for App {
    const API_VERSION: &str = "example.com/v1";
    const GROUP: &str = "example.com";
    const KIND: &str = "App";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "apps";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for App {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// The CRD of [`App`], in any group: a test that edits or deletes a CRD needs a group of its own.
pub fn app_crd(group: &str) -> CustomResourceDefinition {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"type": "object", "properties": {"spec": anything, "status": anything}});
    serde_json::from_value(json!({
        "metadata": {"name": format!("apps.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "App", "plural": "apps", "singular": "app"},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    }))
    .unwrap()
}
