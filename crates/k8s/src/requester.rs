//! Who is behind an object. The API server keeps no user's name, so `haulout` writes it into what it sends.

use haulout_health::text::one_line;
use kube::api::ObjectMeta;

use crate::keys;

/// The user that the annotation `key` names.
pub fn signed(metadata: &ObjectMeta, key: &str) -> Option<String> {
    metadata.annotations.as_ref()?.get(key).map(|user| one_line(user, keys::USER_LIMIT))
}

/// The user who asked for it, or else the field manager that last wrote its spec, such as `argocd-controller`.
pub fn of(metadata: &ObjectMeta) -> String {
    let writers = metadata.managed_fields.iter().flatten();
    let writers = writers.filter(|entry| entry.fields_v1.as_ref().is_some_and(|it| it.0.get("f:spec").is_some()));
    let manager = writers.max_by_key(|entry| &entry.time).and_then(|entry| entry.manager.as_deref());
    let user = signed(metadata, keys::REQUESTED_BY).filter(|user| !user.is_empty());
    user.unwrap_or_else(|| one_line(manager.unwrap_or_default(), keys::USER_LIMIT))
}
