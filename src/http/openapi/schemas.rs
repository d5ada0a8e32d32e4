//! Rewrites the derived schemas into the forms from which generators make the best clients.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use utoipa::openapi::path::Parameter;
use utoipa::openapi::schema::{AdditionalProperties, SchemaType};
use utoipa::openapi::{KnownFormat, Object, OpenApi, RefOr, Schema, SchemaFormat, Type};

type Schemas = BTreeMap<String, RefOr<Schema>>;

const REFERENCE: &str = "#/components/schemas/";

pub(super) fn simplify(document: &mut OpenApi) {
    let reads = document.paths.paths.values_mut().filter_map(|path| path.get.as_mut());
    for parameter in reads.flat_map(|operation| operation.parameters.iter_mut().flatten()) {
        if let RefOr::T(Parameter { schema: Some(RefOr::T(Schema::Object(schema))), .. }) = parameter {
            widen_unsigned(schema);
        }
    }
    let schemas = &mut document.components.get_or_insert_default().schemas;
    let (derived, mut merged) = (schemas.clone(), BTreeSet::new());
    for (name, schema) in schemas.iter_mut() {
        if let Some(mut object) = flattened(schema, &derived, &mut merged) {
            require_nullable_fields(&mut object);
            size_integers(&mut object);
            if name == "KubernetesObject" {
                leave_undecoded(&mut object);
            }
            *schema = object.into();
        }
    }
    let text = document.to_json().unwrap_or_default();
    let is_unused = |name: &String| merged.contains(name) && !text.contains(&format!("{REFERENCE}{name}\""));
    document.components.get_or_insert_default().schemas.retain(|name, _| !is_unused(name));
}

/// `#[serde(flatten)]` derives an `allOf`, which becomes an intersection or a base class that means
/// nothing to a caller. Adds to `merged` the names of the schemas that it took fields from.
fn flattened(schema: &RefOr<Schema>, all: &Schemas, merged: &mut BTreeSet<String>) -> Option<Object> {
    match schema {
        RefOr::T(Schema::Object(object)) => Some(object.clone()),
        RefOr::T(Schema::AllOf(parts)) => {
            let mut whole = Object::new();
            whole.description = parts.description.clone();
            for part in &parts.items {
                let part = flattened(part, all, merged)?;
                whole.required.extend(part.required);
                whole.properties.extend(part.properties);
            }
            Some(whole)
        }
        RefOr::Ref(reference) => {
            let name = reference.ref_location.strip_prefix(REFERENCE)?;
            merged.insert(name.to_owned());
            flattened(all.get(name)?, all, merged)
        }
        RefOr::T(_) => None,
    }
}

/// An answer always has its nullable fields, so a caller need not tell null from absent. A field that
/// is left out instead must say `nullable = false`.
fn require_nullable_fields(object: &mut Object) {
    let is_request = object.additional_properties.as_deref() == Some(&AdditionalProperties::FreeForm(false));
    for (name, field) in &object.properties {
        let kind = match field {
            RefOr::T(Schema::Object(field)) => &field.schema_type,
            RefOr::T(Schema::Array(field)) => &field.schema_type,
            _ => continue,
        };
        let is_nullable = matches!(kind, SchemaType::Array(types) if types.contains(&Type::Null));
        if is_nullable && !is_request && !object.required.contains(name) {
            object.required.push(name.clone());
        }
    }
}

/// `usize` derives no format, and many generators then choose 32 bits, too few for a cache's bytes.
fn size_integers(object: &mut Object) {
    for field in object.properties.values_mut() {
        if let RefOr::T(Schema::Object(field)) = field
            && field.schema_type == Type::Integer.into()
        {
            field.format.get_or_insert(SchemaFormat::KnownFormat(KnownFormat::Int64));
        }
    }
}

/// `u32` derives `int32`, which holds only half of what is accepted.
fn widen_unsigned(schema: &mut Object) {
    if schema.format == Some(SchemaFormat::KnownFormat(KnownFormat::Int32)) && schema.minimum.is_some() {
        schema.format = Some(SchemaFormat::KnownFormat(KnownFormat::Int64));
        schema.maximum = Some(u32::MAX.into());
    }
}

/// Go would round large integers in a `map[string]any`, and its callers have types of their own.
fn leave_undecoded(object: &mut Object) {
    object.additional_properties = Some(Box::new(AdditionalProperties::FreeForm(true)));
    object.property_names = None;
    object.extensions = Some([("x-go-type", "json.RawMessage")].into_iter().collect());
    object.examples = vec![json!({
        "apiVersion": "example.com/v1",
        "kind": "App",
        "metadata": {"name": "shop", "namespace": "default", "resourceVersion": "812", "generation": 3},
        "spec": {"replicas": 2},
    })];
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn schemas() -> Value {
        super::super::openapi_json().parse::<Value>().unwrap()["components"]["schemas"].take()
    }

    #[test]
    fn no_schema_is_a_combination_or_an_enum_that_a_new_value_would_break() {
        let text = schemas().to_string();
        for keyword in ["allOf", "oneOf", "anyOf", "enum"] {
            assert!(!text.contains(&format!("\"{keyword}\":")), "a schema has {keyword}");
        }
    }

    #[test]
    fn an_answer_requires_its_nullable_fields_and_a_request_does_not() {
        let schemas = schemas();
        let requires =
            |schema: &str, field| schemas[schema]["required"].as_array().unwrap().contains(&json!(field));
        assert!(requires("ReceiptObject", "error") && requires("Bookmark", "lastError"));
        assert!(!requires("ObjectName", "namespace") && !requires("ListMetadata", "continue"));
        assert_eq!(schemas["Cache"]["properties"]["bytes"]["format"], "int64");
        assert!(schemas["WatchProgress"].is_null());
    }
}
