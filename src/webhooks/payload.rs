//! The JSON in a request's body.

use http::{HeaderMap, header::CONTENT_TYPE};
use percent_encoding::percent_decode;
use serde_json::Value;

use super::Refusal;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The media type in lower case, without its parameters.
pub(super) fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The decoded `payload` field, if the body is a form that has one.
pub(super) fn in_form(headers: &HeaderMap, body: &[u8]) -> Option<Vec<u8>> {
    // Nobody signs the content type. Read as a form, signed JSON would yield whatever
    // someone wrote after `&payload=` in a commit message.
    let is_json = matches!(without_mark(body).trim_ascii_start().first(), Some(b'{' | b'[' | b'"'));
    if is_json || media_type(headers) != "application/x-www-form-urlencoded" {
        return None;
    }
    let encoded = body.split(|byte| *byte == b'&').find_map(|field| field.strip_prefix(b"payload="))?;
    let spaced: Vec<u8> = encoded.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    Some(percent_decode(&spaced).collect())
}

/// The JSON as sent, or a form's `payload`. A body that neither is JSON nor claims to be is `null`.
pub(super) fn parse(headers: &HeaderMap, body: &[u8]) -> Result<Value, Refusal> {
    if let Some(payload) = in_form(headers, body) {
        return json(&payload);
    }
    match json(body) {
        Err(_) if body.trim_ascii().is_empty() || !media_type(headers).ends_with("json") => Ok(Value::Null),
        parsed => parsed,
    }
}

/// A stray byte in a commit message must not cost the whole delivery, so text is read leniently.
pub(super) fn json(bytes: &[u8]) -> Result<Value, Refusal> {
    serde_json::from_str(&String::from_utf8_lossy(without_mark(bytes)))
        .map_err(|error| Refusal::Malformed(format!("it is not valid JSON: {error}")))
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}
