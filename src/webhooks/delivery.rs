//! What an authentic request reports.

use std::collections::BTreeMap;

use http::HeaderMap;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Refusal, cloudevents, payload,
    sender::{Place, Retries, Rules},
};

/// Headers that hold a credential, or in which a proxy repeats the URL and so its token.
const WITHHELD_HEADERS: &[&str] = &[
    "authorization",
    "cookie",
    "proxy-authorization",
    "referer",
    "x-envoy-original-path",
    "x-forwarded-uri",
    "x-gitlab-token",
    "x-original-uri",
    "x-original-url",
];

/// A webhook request that was verified. It holds no credential.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delivery {
    /// One event; a CloudEvents batch has any number.
    pub events: Vec<Event>,
    /// The request's headers by lower-case name. Few senders sign any of them.
    pub headers: BTreeMap<String, String>,
    /// Whether the sender only tests the connection.
    pub ping: bool,
    pub(crate) fingerprint: Option<Fingerprint>,
}

/// One thing that happened at the sender.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Its names, the main one first, as in `pull_request` and `pull_request.closed`.
    pub types: Vec<String>,
    /// The sender's id for it.
    pub id: Option<String>,
    /// The JSON as sent, or a form's `payload`; `null` if there is none.
    pub body: Value,
    /// A CloudEvent's attributes and `data`, alike in every mode.
    pub cloudevent: Option<Value>,
}

/// What a delivery shares with the sender's automatic retries of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub digest: String,
    pub basis: Basis,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Basis {
    /// The sender's id.
    Id,
    /// A body that says when it happened.
    DatedBody,
    /// A body that a new event could have too.
    Body,
}

impl Event {
    /// Whether `name` is one of its types, in any letter case.
    pub fn is(&self, name: &str) -> bool {
        self.types.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    fn read(rules: &Rules, headers: &HeaderMap, body: Value) -> Self {
        let find = |place: &Place| place.find(headers, &body);
        let mut types: Vec<String> = rules.event.iter().flat_map(find).map(String::from).collect();
        if let (Some(main), Some(action)) = (types.first(), rules.action.iter().flat_map(find).next()) {
            types.push(format!("{main}.{action}"));
        }
        types.dedup();
        let id = rules.id.iter().map(find).find(|ids| !ids.is_empty()).map(|ids| ids.join(" "));
        Self { types, id, body, cloudevent: None }
    }
}

impl Delivery {
    pub(super) fn read(rules: &Rules, headers: &HeaderMap, body: &[u8]) -> Result<Self, Refusal> {
        let events = if rules.cloudevents {
            cloudevents::events(headers, body)?
        } else {
            vec![Event::read(rules, headers, payload::parse(headers, body)?)]
        };
        Ok(Self {
            ping: rules.ping.is_some_and(|ping| events.iter().any(|event| event.is(ping))),
            fingerprint: Fingerprint::of(rules.retries, &events, body),
            headers: without_credentials(headers),
            events,
        })
    }
}

impl Fingerprint {
    fn of(retries: Retries, events: &[Event], body: &[u8]) -> Option<Self> {
        let Retries::Recognised { dated_by } = retries else { return None };
        let ids: Vec<&str> = events.iter().filter_map(|event| event.id.as_deref()).collect();
        let dated = |event: &Event| dated_by.iter().any(|field| event.body.pointer(field).is_some());
        let (hash, basis) = if ids.is_empty() {
            (digest(&SHA256, body), if events.iter().any(dated) { Basis::DatedBody } else { Basis::Body })
        } else {
            (digest(&SHA256, ids.join("\n").as_bytes()), Basis::Id)
        };
        Some(Self { digest: hex::encode(hash), basis })
    }
}

impl Place {
    fn find<'a>(self, headers: &'a HeaderMap, body: &'a Value) -> Vec<&'a str> {
        let mut found = match self {
            Self::Header(name) => Vec::from_iter(headers.get(name).and_then(|value| value.to_str().ok())),
            Self::Body(pointer) => Vec::from_iter(body.pointer(pointer).and_then(Value::as_str)),
            Self::Each(list, field) => {
                let items = body.pointer(list).and_then(Value::as_array).into_iter().flatten();
                items.filter_map(|item| item.get(field)?.as_str()).collect()
            }
        };
        found.retain(|text| !text.is_empty());
        found
    }
}

fn without_credentials(headers: &HeaderMap) -> BTreeMap<String, String> {
    let is_credential = |name: &str| WITHHELD_HEADERS.contains(&name) || name.contains("signature");
    let names = headers.keys().filter(|name| !is_credential(name.as_str()));
    names
        .map(|name| {
            let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            (name.to_string(), values.collect::<Vec<_>>().join(", "))
        })
        .collect()
}
