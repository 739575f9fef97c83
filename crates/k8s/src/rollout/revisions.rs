//! The packages that a rollout has had, in a ConfigMap. They tell a return to earlier packages from any other edit, so
//! a reverted manifest is as much a rollback as one that the command makes.

use std::collections::BTreeMap;

use haulout_api::rollout::PackageSpec;
use haulout_health::text::one_line;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::RolloutObject;
use crate::keys;

const PREFIX: &str = "revisions.";
const FILE: &str = "revisions.json";
/// The format's version. A later one is left as it is.
const FORMAT: u32 = 1;
/// Of each list, and of the whole in bytes. A ConfigMap holds 1 MiB.
const MAX_REVISIONS: usize = 10;
const MAX_SIZE: usize = 1_000_000;

pub type Packages = BTreeMap<String, PackageSpec>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revisions {
    v: u32,
    /// The rollout's.
    uid: String,
    /// Oldest first. The last is the present one.
    kept: Vec<Revision>,
    /// Those that were rolled back, and that some node may still have. Oldest first.
    abandoned: Vec<Packages>,
    /// The present one was come back to.
    returned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Revision {
    packages: Packages,
    completed: bool,
}

/// Whether two sets of packages leave a host the same. An edit of anything else reruns no step.
fn is_same(a: &Packages, b: &Packages) -> bool {
    fn on_host(packages: &Packages) -> impl Iterator<Item = (&String, &String, &BTreeMap<String, String>, bool)> {
        packages
            .iter()
            .map(|(name, it)| (name, &it.version, &it.config_map, it.uninstall.as_ref().is_some_and(|it| it.apply)))
    }
    on_host(a).eq(on_host(b))
}

impl Revisions {
    /// With the rollout's packages as the present ones. Doing this twice changes nothing more.
    pub fn advanced_to(mut self, rollout: &RolloutObject) -> Self {
        if self.uid != rollout.uid() {
            self = Self { uid: rollout.uid().to_owned(), ..Self::default() };
        }
        let (packages, present) = (rollout.spec.packages.clone(), self.kept.len().checked_sub(1));
        let is_known = |at: &usize| {
            (self.kept[*at].completed || Some(*at) == present) && is_same(&self.kept[*at].packages, &packages)
        };
        match (0..self.kept.len()).rfind(is_known) {
            Some(at) => {
                self.returned |= Some(at) != present;
                self.abandoned.extend(self.kept.drain(at + 1..).map(|revision| revision.packages));
                self.kept[at].packages = packages;
            }
            None => {
                self.returned = false;
                self.kept.push(Revision { packages, completed: false });
            }
        }
        self.v = FORMAT;
        while self.forget_one() {}
        self
    }

    /// Drops the revision of least use if there are too many, and says whether it did.
    fn forget_one(&mut self) -> bool {
        let (is_too_large, target) = (json!(self).to_string().len() > MAX_SIZE, self.target_index());
        let mut earlier = 0..self.kept.len().saturating_sub(1);
        match earlier.find(|at| Some(*at) != target) {
            Some(spare) if is_too_large || self.kept.len() > MAX_REVISIONS => _ = self.kept.remove(spare),
            _ if self.abandoned.len() > if is_too_large { 0 } else { MAX_REVISIONS } => _ = self.abandoned.remove(0),
            _ if is_too_large && !self.kept.is_empty() => _ = self.kept.remove(0),
            _ => return false,
        }
        true
    }

    /// Notes that the present packages have completed. If they have on every node, no abandoned ones are left.
    pub fn complete(&mut self, everywhere: bool) {
        self.kept.last_mut().into_iter().for_each(|present| present.completed = true);
        if everywhere {
            (self.abandoned, self.returned) = Default::default();
        }
    }

    pub fn has_completed(&self) -> bool {
        self.kept.last().is_some_and(|present| present.completed)
    }

    fn target_index(&self) -> Option<usize> {
        self.kept.split_last()?.1.iter().rposition(|revision| revision.completed)
    }

    /// The last packages that completed before the present ones.
    pub fn target(&self) -> Option<&Packages> {
        self.target_index().map(|at| &self.kept[at].packages)
    }

    pub fn abandoned(self) -> Vec<(String, PackageSpec)> {
        self.abandoned.into_iter().filter(|_| self.returned).flatten().collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRevisions {
    pub resource_version: Option<String>,
    /// Or why they cannot be read.
    pub revisions: Result<Revisions, String>,
}

impl StoredRevisions {
    pub(crate) fn rollout_of(config_map: &str) -> Option<&str> {
        config_map.strip_prefix(PREFIX)
    }

    pub fn of(map: &ConfigMap) -> Option<Self> {
        let name = map.name_any();
        Self::rollout_of(&name)?;
        let text = map.data.as_ref().and_then(|data| data.get(FILE)).map_or("", String::as_str);
        let revisions = match serde_json::from_str::<Revisions>(text) {
            Ok(Revisions { v, .. }) if v > FORMAT => Err(format!("it has format {v}, and this release reads {FORMAT}")),
            read => read.map_err(|error| one_line(&error.to_string(), 200)),
        };
        let describe = |cause| format!("the ConfigMap {name} cannot be read: {cause}; delete it to start afresh");
        Some(Self { resource_version: map.resource_version(), revisions: revisions.map_err(describe) })
    }

    /// What to write so that `revisions` are stored, guarded by the version of what is. `None` if they are.
    pub fn update(stored: Option<&Self>, revisions: &Revisions, rollout: &RolloutObject) -> Option<ConfigMap> {
        stored.is_none_or(|stored| stored.revisions.as_ref().is_ok_and(|it| it != revisions)).then(|| ConfigMap {
            metadata: ObjectMeta {
                name: Some(format!("{PREFIX}{}", rollout.name())),
                resource_version: stored.and_then(|stored| stored.resource_version.clone()),
                labels: Some([(keys::MANAGED_BY.to_owned(), keys::HAULOUT.to_owned())].into()),
                owner_references: Some(vec![rollout.owner_reference()]),
                ..ObjectMeta::default()
            },
            data: Some([(FILE.to_owned(), json!(revisions).to_string())].into()),
            ..ConfigMap::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rollout(version: &str, config: &str) -> RolloutObject {
        let package = json!({"version": version, "image": "a", "configMap": {"file": config}});
        let spec = serde_json::from_value(json!({"packages": {"driver": package}})).unwrap();
        RolloutObject { spec, ..RolloutObject::default() }
    }

    /// The version to go back to, and the abandoned ones. `!` completes everywhere, and `?` on most nodes.
    fn after(edits: &str) -> (Option<String>, String) {
        let mut revisions = Revisions::default();
        for edit in edits.split(' ') {
            let object = rollout(edit.trim_end_matches(['!', '?']), "");
            revisions = revisions.advanced_to(&object);
            assert_eq!(revisions.clone().advanced_to(&object), revisions);
            if edit.ends_with(['!', '?']) {
                revisions.complete(edit.ends_with('!'));
            }
        }
        let target = revisions.target().map(|packages| packages["driver"].version.clone());
        (target, revisions.abandoned().into_iter().map(|(_, it)| it.version).collect())
    }

    #[test]
    fn only_a_return_to_packages_that_completed_is_a_rollback() {
        let cases = [
            ("1! 2", Some("1"), ""),
            ("1! 2 3", Some("1"), ""),
            ("1! 2 3 1", None, "23"),
            ("1! 2 3 2", Some("1"), ""),
            ("1 2 1", None, ""),
            ("1! 2! 3 2", Some("1"), "3"),
            ("1! 2 1?", None, "2"),
            ("1! 2 1!", None, ""),
            ("1! 2 1 3", Some("1"), ""),
            ("1! 2 1 3 1", None, "23"),
            ("0! 1 2 3 4 5 6 7 8 9 a b c d", Some("0"), ""),
        ];
        for (edits, target, abandoned) in cases {
            assert_eq!(after(edits), (target.map(str::to_owned), abandoned.to_owned()), "{edits}");
        }
    }

    #[test]
    fn what_does_not_fit_goes_and_the_last_good_packages_go_last() {
        let large = "x".repeat(MAX_SIZE * 2 / 5);
        let mut revisions = Revisions::default().advanced_to(&rollout("1", &large));
        revisions.complete(true);
        let revisions = revisions.advanced_to(&rollout("2", &large)).advanced_to(&rollout("3", &large));
        assert_eq!((revisions.kept.len(), &*revisions.target().unwrap()["driver"].version), (2, "1"));
        assert_eq!(revisions.advanced_to(&rollout("4", &large.repeat(3))).kept, []);
    }
}
