//! Telling whether two Nodes are the same machine, and whether a GPU is in it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// These clouds make a provider ID of the VM's name, so a group gives a new VM the ID of the one that it replaces.
const NAMING_CLOUDS: [&str; 2] = ["gce://", "azure://"];

/// What a machine is known by. Either part may outlast its Node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MachineId {
    /// Its provider ID, or else its system UUID, or else its name. Empty if the machine is not known.
    pub id: String,
    pub system_uuid: String,
}

impl MachineId {
    /// Reads what [`names`](Self::names) gave.
    pub fn from_names(names: &[String]) -> Self {
        let id = names.first().cloned().unwrap_or_default();
        let system_uuid = names.last().filter(|last| !last.contains("://")).cloned().unwrap_or_default();
        Self { id, system_uuid }
    }

    pub fn names(&self) -> Vec<String> {
        let uuid = Some(&self.system_uuid).filter(|uuid| **uuid != self.id);
        [&self.id].into_iter().chain(uuid).filter(|name| !name.is_empty()).cloned().collect()
    }

    pub fn is_known(&self) -> bool {
        !self.id.is_empty()
    }

    /// Whether it is the same machine, even with a new board.
    pub fn is(&self, other: &Self) -> bool {
        self.is_known() && self.id == other.id && !self.is_other_than(other)
            || !self.system_uuid.is_empty() && self.system_uuid == other.system_uuid
    }

    /// Whether it is certainly another machine. A new system UUID alone may be a new board in the same one.
    pub fn is_other_than(&self, other: &Self) -> bool {
        if self.id == other.id {
            self.has_other_board_than(other) && NAMING_CLOUDS.iter().any(|cloud| self.id.starts_with(cloud))
        } else {
            self.id.contains("://") && other.id.contains("://") && !self.is(other)
        }
    }

    pub fn has_other_board_than(&self, other: &Self) -> bool {
        !self.system_uuid.is_empty() && !other.system_uuid.is_empty() && self.system_uuid != other.system_uuid
    }
}

/// The GPUs in a machine. Every node has one of these, so it keeps only a hash of each UUID.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GpuSet(Arc<[u64]>);

fn hash(uuid: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    uuid.to_ascii_lowercase().hash(&mut hasher);
    hasher.finish()
}

impl GpuSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, uuid: &str) -> bool {
        self.0.contains(&hash(uuid))
    }
}

impl<'a> FromIterator<&'a str> for GpuSet {
    fn from_iter<I: IntoIterator<Item = &'a str>>(uuids: I) -> Self {
        Self(uuids.into_iter().map(hash).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cloud_says_that_a_machine_is_another() {
        let id = |names: &str| MachineId::from_names(&Vec::from_iter(names.split(' ').map(str::to_owned)));
        for (before, after, is, is_other) in [
            ("gce://p/z/a one", "gce://p/z/a one", true, false),
            ("gce://p/z/a one", "gce://p/z/a two", false, true),
            ("gce://p/z/a", "gce://p/z/a two", true, false),
            ("aws:///i-1 one", "aws:///i-2 two", false, true),
            ("metal3://a one", "metal3://a two", true, false),
            ("k3s://a one", "k3s://b one", true, false),
            ("one", "metal3://a one", true, false),
            ("one", "two", false, false),
        ] {
            let (before, after) = (id(before), id(after));
            assert_eq!((after.is(&before), after.is_other_than(&before)), (is, is_other), "{before:?} {after:?}");
            assert_eq!(MachineId::from_names(&before.names()), before);
        }
    }
}
