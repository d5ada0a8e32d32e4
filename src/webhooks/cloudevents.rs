//! The three modes of the CloudEvents HTTP binding.

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};
use http::HeaderMap;
use percent_encoding::percent_decode;
use serde_json::{Map, Value};

use super::{Event, Refusal, payload};

/// Each event of a batch is matched against every object.
const MAX_BATCH: usize = 1000;

pub(super) fn events(headers: &HeaderMap, body: &[u8]) -> Result<Vec<Event>, Refusal> {
    match payload::media_type(headers).as_str() {
        "application/cloudevents-batch+json" => match payload::json(body)? {
            Value::Array(batch) if batch.len() <= MAX_BATCH => batch.into_iter().map(structured).collect(),
            _ => Err(Refusal::Malformed(format!("a batch is a list of at most {MAX_BATCH} CloudEvents"))),
        },
        "application/cloudevents+json" | "application/cloudevents" => {
            Ok(vec![structured(payload::json(body)?)?])
        }
        other if other.starts_with("application/cloudevents") => Err(Refusal::UnsupportedFormat),
        _ => Ok(vec![binary(headers, body)?]),
    }
}

fn binary(headers: &HeaderMap, body: &[u8]) -> Result<Event, Refusal> {
    let attributes = headers.iter().filter_map(|(name, value)| {
        let value = percent_decode(value.as_bytes()).decode_utf8_lossy();
        Some((name.as_str().strip_prefix("ce-")?.to_owned(), Value::from(value)))
    });
    let data = payload::parse(headers, body)?;
    let mut envelope: Map<String, Value> = attributes.collect();
    envelope.insert("data".into(), data.clone());
    event(envelope, data)
}

fn structured(sent: Value) -> Result<Event, Refusal> {
    let mut envelope = sent
        .as_object()
        .cloned()
        .ok_or_else(|| Refusal::Malformed("a CloudEvent is a JSON object".into()))?;
    if let Some(Value::String(encoded)) = envelope.remove("data_base64") {
        let data =
            BASE64.decode(encoded).map_err(|_| Refusal::Malformed("data_base64 is not base64".into()))?;
        envelope.insert("data".into(), payload::json(&data).unwrap_or_default());
    }
    event(envelope, sent)
}

fn event(envelope: Map<String, Value>, body: Value) -> Result<Event, Refusal> {
    let required = |name: &str| {
        let value = envelope.get(name).and_then(Value::as_str).filter(|value| !value.is_empty());
        value.ok_or_else(|| Refusal::Malformed(format!("the CloudEvent has no {name} attribute")))
    };
    required("specversion")?;
    let id = format!("{} {}", required("source")?, required("id")?);
    let types = vec![required("type")?.to_owned()];
    Ok(Event { types, id: Some(id), body, cloudevent: Some(Value::Object(envelope)) })
}
