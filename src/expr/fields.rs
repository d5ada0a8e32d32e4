//! The parts of a value that an expression can read, so that only those need be decoded.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::CompactString;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// As a serde seed, it gives a value with just these parts.
#[derive(Debug)]
pub(crate) enum Fields {
    All,
    /// Of a map, these. Anything else is kept whole, for the expression to complain of.
    Only(BTreeMap<String, Fields>),
}

impl Fields {
    pub(super) const NONE: Self = Self::Only(BTreeMap::new());

    /// These parts of one field.
    pub(super) fn within(self, field: &str) -> Self {
        Self::Only([(field.to_owned(), self)].into())
    }

    pub(super) fn add(&mut self, more: Self) {
        match (self, more) {
            (Self::Only(own), Self::Only(more)) => {
                more.into_iter().for_each(|(field, parts)| own.entry(field).or_insert(Self::NONE).add(parts));
            }
            (own, _) => *own = Self::All,
        }
    }
}

impl<'de> DeserializeSeed<'de> for &Fields {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        match self {
            Fields::All => Value::deserialize(json),
            Fields::Only(wanted) => json.deserialize_any(Picker(wanted)),
        }
    }
}

struct Picker<'a>(&'a BTreeMap<String, Fields>);

impl<'de> Visitor<'de> for Picker<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut picked = Map::new();
        while let Some(key) = members.next_key::<CompactString>()? {
            match self.0.get(key.as_str()) {
                Some(parts) => _ = picked.insert(key.into(), members.next_value_seed(parts)?),
                None => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(picked.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Value::deserialize(SeqAccessDeserializer::new(items))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::expr::{Expr, Vars};

    fn compile(source: &str) -> Expr {
        Expr::compile(source, &["object"]).unwrap()
    }

    fn part(expr: &Expr, object: &Value) -> Value {
        let json = object.to_string();
        expr.parts_read("object").deserialize(&mut serde_json::Deserializer::from_str(&json)).unwrap()
    }

    fn any_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
        match rng.u8(..if depth == 0 { 6 } else { 24 }) {
            6 => json!([any_value(rng, depth - 1)]),
            7.. => (0..4).map(|_| (rng.char('a'..='c').to_string(), any_value(rng, depth - 1))).collect(),
            scalar => json!([null, true, -1, 2, 0.5, "b"])[usize::from(scalar)].clone(),
        }
    }

    #[test]
    fn only_what_an_expression_reads_is_decoded() {
        let object = json!({"spec": {"repo": "a", "size": 1, "tags": {"x": 1}}, "status": {"ready": true}});
        let expr = compile("object.spec.repo == 'a' && object.?spec['tags'].hasValue()");
        assert_eq!(part(&expr, &object), json!({"spec": {"repo": "a", "tags": {"x": 1}}}));
    }

    #[test]
    fn an_expression_gives_the_same_on_the_parts_as_on_the_whole() {
        let expressions = [
            "object",
            "object.a.b",
            "[object.a.b.c, object.a]",
            "[object.a, object.a.b.c, object.b.a]",
            "has(object.a.b) && !has(object.c)",
            "object.?a.?b.orValue(object['c'].a)",
            "object.?a.b.c",
            "object.a[?'b'].hasValue()",
            "object.a[object.b.c]",
            "object.a[0].b",
            "size(object.a) + object.b.size()",
            "'b' in object.a",
            "object.a.exists(key, key in object.b)",
            "[object.a].map(object, object.b)",
            "(has(object.a) ? object.a : object.b).c",
        ];
        let mut rng = fastrand::Rng::with_seed(8);
        for expr in expressions.map(compile) {
            for _ in 0..100 {
                let whole = any_value(&mut rng, 3);
                let [from_whole, from_part] = [&whole, &part(&expr, &whole)]
                    .map(|object| expr.eval(&Vars::new().with("object", object)));
                assert_eq!(from_part, from_whole, "{} on {whole}", expr.source());
            }
        }
    }
}
