//! JSON that is parsed without the fields that nothing reads. They are most of a Node and of a pod.

use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// What to leave out of a value. An array applies it to each of its items.
#[derive(Clone, Copy)]
pub enum Prune {
    Whole,
    Fields(&'static [(&'static str, Prune)]),
}

impl<'de> DeserializeSeed<'de> for Prune {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Prune {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let (mut kept, rules) = (Map::new(), if let Self::Fields(rules) = self { rules } else { &[] });
        while let Some(key) = fields.next_key::<String>()? {
            match rules.iter().find(|(field, _)| *field == key) {
                Some((_, Self::Whole)) => _ = fields.next_value::<IgnoredAny>()?,
                Some((_, within)) => _ = kept.insert(key, fields.next_value_seed(*within)?),
                None => _ = kept.insert(key, fields.next_value()?),
            }
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Prune::*;
    use super::*;

    #[test]
    fn a_field_is_left_out_only_at_its_own_path() {
        let prune = Fields(&[("images", Whole), ("list", Fields(&[("big", Whole)])), ("null", Fields(&[]))]);
        let object = json!({"images": [1], "labels": {"images": "a"}, "list": [{"big": {}, "small": 1}], "null": null});
        let pruned = prune.deserialize(&mut serde_json::Deserializer::from_str(&object.to_string())).unwrap();
        assert_eq!(pruned, json!({"labels": {"images": "a"}, "list": [{"small": 1}], "null": null}));
    }
}
