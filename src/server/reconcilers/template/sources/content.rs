//! The body of a source's answer: kept as text, and decoded only as far as expressions read it.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::server::expr::Input;
use crate::server::reconcilers::kept;
use crate::server::yaml;
use crate::util::Reservation;
use crate::util::json::{Fields, JsonText};

/// Other runs hold what they have decoded until their children are written.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(20);

/// How a source's answer is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Json,
    Yaml,
    Text,
    Bytes,
}

impl Format {
    /// File hosts serve everything as `text/plain`, so the path's ending counts too.
    pub(super) fn declared(headers: &HeaderMap, url: &Url) -> Option<Self> {
        let content_type =
            headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        Self::named(&media_type).or_else(|| Self::named(url.path()))
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        match name.rsplit(['/', '+', '-', '.']).next()? {
            "json" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            _ => None,
        }
    }
}

/// A body that is known to be of its format.
#[derive(Clone)]
pub(super) enum Content {
    /// YAML is kept in this form too.
    Json(JsonText),
    /// UTF-8.
    Text(Bytes),
    Bytes(Bytes),
}

impl Content {
    /// `memory` holds the `body`, and afterwards the result. No error quotes the body.
    pub(super) async fn parse(
        body: Bytes,
        format: Option<Format>,
        memory: &mut Reservation,
    ) -> Result<Self, String> {
        if format == Some(Format::Bytes) {
            return Ok(Self::Bytes(body));
        }
        let text = utf8(&body, memory).await?;
        drop(body);
        let content = match format {
            Some(Format::Json) => Self::Json(JsonText::parse(text).map_err(not_json)?),
            Some(Format::Yaml) => Self::Json(yaml_as_json(&String::from_utf8_lossy(&text), memory).await?),
            Some(Format::Text | Format::Bytes) => Self::Text(text),
            None => match JsonText::parse(text.clone()) {
                Ok(json) if matches!(json.as_bytes(), [b'{' | b'[', ..]) => Self::Json(json),
                _ => Self::Text(text),
            },
        };
        Ok(content)
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Json(json) => json.as_bytes().len(),
            Self::Text(bytes) | Self::Bytes(bytes) => bytes.len(),
        }
    }

    /// Adds what the result takes to `memory`.
    pub(super) async fn decode(&self, parts: &Fields, memory: &mut Reservation) -> Result<Input, String> {
        match self {
            Self::Json(_) => self.decode_json(parts, memory).await.map(Input::Json),
            Self::Text(text) => {
                reserve(memory, text.len()).await.map(|()| Input::Json(String::from_utf8_lossy(text).into()))
            }
            Self::Bytes(bytes) => reserve(memory, bytes.len()).await.map(|()| Input::Bytes(bytes.clone())),
        }
    }

    /// As [`decode`](Self::decode), for an answer that must have fields or items.
    pub(super) async fn decode_json(
        &self,
        parts: &Fields,
        memory: &mut Reservation,
    ) -> Result<Value, String> {
        let Self::Json(json) = self else { return Err("the answer is text, not JSON or YAML".to_owned()) };
        reserve(memory, parts.decoded_size(json.as_bytes()).map_err(not_json)?).await?;
        parts.decode(json.as_bytes()).map_err(not_json)
    }
}

async fn reserve(memory: &mut Reservation, more: usize) -> Result<(), String> {
    kept::reserve(memory, more, MEMORY_TIMEOUT).await
}

fn not_json(error: serde_json::Error) -> String {
    format!("the answer is not JSON: {error}")
}

async fn utf8(body: &Bytes, memory: &mut Reservation) -> Result<Bytes, String> {
    Ok(match yaml::decode(body).map_err(|_| "the answer is not UTF-8 text; see `format: bytes`")? {
        std::borrow::Cow::Borrowed(text) => body.slice_ref(text.as_bytes()),
        std::borrow::Cow::Owned(text) => {
            reserve(memory, text.len().saturating_sub(body.len())).await?;
            text.into_bytes().into_boxed_slice().into()
        }
    })
}

/// YAML cannot be decoded in part, so the whole of it must fit for a moment.
async fn yaml_as_json(text: &str, memory: &mut Reservation) -> Result<JsonText, String> {
    reserve(memory, yaml::decoded_size(text)).await?;
    let json = match yaml::documents(text).as_deref() {
        Ok([document]) => document.to_string(),
        Ok([]) => return Err("the answer is empty".to_owned()),
        Ok(_) => return Err("the answer has more than one YAML document".to_owned()),
        Err(error) => return Err(format!("the answer is not YAML (line {})", error.line.unwrap_or(1))),
    };
    memory.shrink_to(json.len());
    JsonText::parse(json.into_bytes().into_boxed_slice().into()).map_err(not_json)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::util::MemoryBudget;

    async fn read(body: String, format: Format, parts: &Fields) -> Result<Value, String> {
        let mut memory = MemoryBudget::new(8 << 20).for_payload();
        memory.grow_within(body.len(), std::time::Duration::ZERO).await.unwrap();
        Content::parse(body.into(), Some(format), &mut memory).await?.decode_json(parts, &mut memory).await
    }

    #[tokio::test]
    async fn what_is_decoded_counts_against_the_budget() {
        let body = format!(r#"{{"name": "a", "list": [{}{{}}]}}"#, r#"{"a": 0},"#.repeat(20_000));
        let name = Fields::All.within("name");
        assert_eq!(read(body.clone(), Format::Json, &name).await, Ok(json!({"name": "a"})));
        let aliases = format!("a: &a [{}]\nb: [{}]", "{k: v},".repeat(500), "*a,".repeat(50));
        for (body, format) in [(body.clone(), Format::Json), (body, Format::Yaml), (aliases, Format::Yaml)] {
            let error = read(body, format, &Fields::All).await.unwrap_err();
            assert!(error.contains("limits.memory"), "{error}");
        }
    }
}
