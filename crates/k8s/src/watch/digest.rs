//! An object that is cut down as it is parsed, so that a page of a list is never held in full.

use std::borrow::Cow;
use std::marker::PhantomData;

use haulout_controller::Kind;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer};

use super::pruning::Prune::{self, Fields, Whole};
use crate::watch::{Content, Watched};

/// What the index keeps of a `K`. One that cannot be read is no error, or it would stop the watch on all the others.
#[derive(Clone, Debug)]
pub struct Digest<K> {
    /// Only what names it.
    metadata: ObjectMeta,
    pub content: Content,
    kind: PhantomData<K>,
}

fn unread(kind: Kind) -> Prune {
    const MANAGED: (&str, Prune) = ("metadata", Fields(&[("managedFields", Whole)]));
    match kind {
        // The managed fields of its spec say who has cordoned it.
        Kind::Node => Fields(&[
            (
                "metadata",
                Fields(&[(
                    "managedFields",
                    Fields(&[("fieldsV1", Fields(&[("f:metadata", Whole), ("f:status", Whole)]))]),
                )]),
            ),
            ("status", Fields(&[("images", Whole)])),
        ]),
        Kind::Health | Kind::Report | Kind::Incident => Fields(&[MANAGED]),
        // The times of its managed fields bound those that its kubelet reports.
        Kind::WorkPod => Fields(&[
            ("metadata", Fields(&[("managedFields", Fields(&[("fieldsV1", Whole)]))])),
            (
                "spec",
                Fields(&[("containers", Whole), ("initContainers", Whole), ("tolerations", Whole), ("volumes", Whole)]),
            ),
        ]),
        _ => Fields(&[]),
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
