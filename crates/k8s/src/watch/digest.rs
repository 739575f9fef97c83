//! An object that is cut down as it is parsed, so that a page of a list is never held in full. The fields that nothing
//! reads are left out first. They are most of a pod.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use haulout_controller::Kind;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use self::Prune::{Fields, Whole};
use crate::watch::{Content, Update, Watched, header};
use crate::work_pod::METADATA_KEYS;

/// What the index keeps of a `K`. One that cannot be read is no error, or it would stop the watch on all the others.
#[derive(Clone, Debug)]
pub struct Digest<K> {
    /// Only what names it.
    metadata: ObjectMeta,
    pub content: Content,
    kind: PhantomData<K>,
}

impl<K: Watched> Digest<K> {
    pub fn into_update(self) -> Update {
        let header = header(K::KIND, &self);
        Update { content: self.content, ..header }
    }
}

/// A work pod carries these files for its package.
const NODE_METADATA: Prune = Fields(&[(METADATA_KEYS[0], Whole), (METADATA_KEYS[1], Whole), (METADATA_KEYS[2], Whole)]);

fn unread(kind: Kind) -> Prune {
    match kind {
        // The times of its managed fields bound those that its kubelet reports.
        Kind::WorkPod => Fields(&[
            ("metadata", Fields(&[("managedFields", Fields(&[("fieldsV1", Whole)])), ("annotations", NODE_METADATA)])),
            (
                "spec",
                Fields(&[("containers", Whole), ("initContainers", Whole), ("tolerations", Whole), ("volumes", Whole)]),
            ),
        ]),
        _ => Fields(&[("metadata", Fields(&[("managedFields", Whole)]))]),
    }
}

impl<'de, K: Watched> Deserialize<'de> for Digest<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = unread(K::KIND).deserialize(deserializer)?;
        let text = |field: &str| object["metadata"][field].as_str().map(str::to_owned);
        let [name, namespace, resource_version] = ["name", "namespace", "resourceVersion"].map(text);
        let metadata = ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() };
        let content = K::deserialize(object).map_or_else(|error| Content::Unreadable(error.to_string()), K::content);
        Ok(Self { metadata, content, kind: PhantomData })
    }
}

impl<K: Watched> Resource for Digest<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// What to leave out of a value. An array applies it to each of its items.
#[derive(Clone, Copy)]
enum Prune {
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

    use super::*;

    #[test]
    fn a_field_is_left_out_only_at_its_own_path() {
        let prune = Fields(&[("images", Whole), ("list", Fields(&[("big", Whole)])), ("null", Fields(&[]))]);
        let object = json!({"images": [1], "labels": {"images": "a"}, "list": [{"big": {}, "small": 1}], "null": null});
        let pruned = prune.deserialize(&mut serde_json::Deserializer::from_str(&object.to_string())).unwrap();
        assert_eq!(pruned, json!({"labels": {"images": "a"}, "list": [{"small": 1}], "null": null}));
    }
}
