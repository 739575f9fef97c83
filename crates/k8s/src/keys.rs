//! Label and annotation keys: the fixed ones, and those that depend on a rollout.

pub use haulout_api::keys::*;
use haulout_planner::{Group, RolloutKey};

/// A rollout's API group, which is also the prefix of its keys.
pub fn prefix(group: Group) -> &'static str {
    match group {
        Group::NodeWright => "nodewright.nvidia.com",
        Group::Skyhook => "skyhook.nvidia.com",
    }
}

pub fn prefixed(group: Group, name: &str) -> String {
    [prefix(group), name].join("/")
}

/// The rest of `key`, if it is under the prefix of either kind of rollout.
pub fn unprefixed(key: &str) -> Option<&str> {
    Some(split(key)?.1)
}

fn split(key: &str) -> Option<(Group, &str)> {
    Group::ALL.into_iter().find_map(|group| Some((group, key.strip_prefix(prefix(group))?.strip_prefix('/')?)))
}

/// A key on a Node that belongs to one rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutMark {
    NodeState,
    Status,
    Version,
    Cordon,
    DrainStart,
    DrainBlocked,
}

impl RolloutMark {
    const ALL: [Self; 6] =
        [Self::NodeState, Self::Status, Self::Version, Self::Cordon, Self::DrainStart, Self::DrainBlocked];

    fn stem(self) -> &'static str {
        match self {
            Self::NodeState => "nodeState_",
            Self::Status => "status_",
            Self::Version => "version_",
            Self::Cordon => "cordon_",
            Self::DrainStart => "drainStart_",
            Self::DrainBlocked => "drainBlocked_",
        }
    }

    pub fn fits(rollout: &str) -> bool {
        rollout.len() <= NAME_LIMIT
    }

    /// Whether this mark's key is valid. Two that only inform are too long for the longest names.
    pub fn has_room(self, rollout: &RolloutKey) -> bool {
        self.stem().len() + rollout.name.len() <= 63
    }

    pub fn key(self, rollout: &RolloutKey) -> String {
        [prefix(rollout.group), "/", self.stem(), &rollout.name].concat()
    }

    /// The rollout that `key` belongs to, if it is a mark of this kind.
    pub fn owner(self, key: &str) -> Option<RolloutKey> {
        let (group, name) = split(key)?;
        Some(RolloutKey { group, name: name.strip_prefix(self.stem())?.to_owned() })
    }

    /// Which mark `key` is, and whose.
    pub fn of(key: &str) -> Option<(Self, RolloutKey)> {
        Self::ALL.into_iter().find_map(|mark| Some((mark, mark.owner(key)?)))
    }
}
