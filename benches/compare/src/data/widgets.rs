//! A small custom resource, such as an operator's primary.

use std::collections::BTreeMap;

use fastrand::Rng;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{NAMESPACES, hex, setting, word};

#[derive(Clone, CustomResource, Debug, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced, schema = "disabled")]
pub struct WidgetSpec {
    repository: String,
    revision: String,
    replicas: i32,
    hosts: Vec<String>,
    settings: BTreeMap<String, String>,
}

pub fn definition() -> Value {
    let text = json!({"type": "string"});
    let spec = json!({"type": "object", "properties": {
        "repository": text,
        "revision": text,
        "replicas": {"type": "integer"},
        "hosts": {"type": "array", "items": text},
        "settings": {"type": "object", "additionalProperties": text},
    }});
    json!({
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
            }],
        },
    })
}

pub fn generate(count: usize) -> Vec<Widget> {
    let rng = &mut Rng::with_seed(2);
    (0..count).map(|number| widget(rng, number)).collect()
}

fn widget(rng: &mut Rng, number: usize) -> Widget {
    let namespace = NAMESPACES[number % NAMESPACES.len()];
    let name = format!("{}-{number}", word(rng));
    let spec = WidgetSpec {
        repository: format!("{namespace}/{name}"),
        revision: hex(rng, 40),
        replicas: rng.i32(1..12),
        hosts: (0..rng.u8(1..4)).map(|_| format!("{}.{namespace}.example.com", word(rng))).collect(),
        settings: (0..rng.u8(2..9)).map(|_| (word(rng).to_owned(), setting(rng))).collect(),
    };
    let mut widget = Widget::new(&name, spec);
    widget.metadata.namespace = Some(namespace.to_owned());
    widget.metadata.labels =
        Some([("team".into(), namespace.into()), ("part-of".into(), word(rng).into())].into());
    widget
}
