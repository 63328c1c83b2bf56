//! A size among an op's options: a number or, if it is open, an object with the one key [`OPEN`].

use super::{Size, Term};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, Unexpected, Visitor},
    ser::SerializeMap,
};
use std::{borrow::Cow, fmt};

const OPEN: &str = "open size";

impl Size {
    /// The size that `json` is, if it is an open one.
    #[doc(hidden)]
    pub fn open_in(json: &serde_json::Value) -> Option<Self> {
        json.get(OPEN).and_then(|_| Self::deserialize(json).ok())
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(value) = self.value() {
            return serializer.serialize_i64(value);
        }
        let mut object = serializer.serialize_map(Some(1))?;
        object.serialize_entry(OPEN, &self.all_terms().collect::<Vec<_>>())?;
        object.end()
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SizeVisitor)
    }
}

struct SizeVisitor;

impl<'de> Visitor<'de> for SizeVisitor {
    type Value = Size;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Size, E> {
        Ok(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Size, E> {
        i64::try_from(value).map(Size::from).map_err(|_| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Size, A::Error> {
        if object.next_key::<Cow<str>>()?.is_none_or(|key| key != OPEN) {
            return Err(A::Error::invalid_type(Unexpected::Map, &self));
        }
        object.next_value::<Vec<Term>>().map(Size::from_terms)
    }
}

/// People write only fixed sizes.
impl JsonSchema for Size {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        usize::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        usize::json_schema(generator)
    }
}
