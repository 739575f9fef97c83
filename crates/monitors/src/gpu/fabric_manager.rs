//! Whether the Fabric Manager runs. NVML cannot tell: its fabric state records only that a GPU once registered.

use std::path::Path;

use crate::sysfs::{names, value};

/// The kernel keeps 15 bytes of `nv-fabricmanager`.
const NAME: &str = "nv-fabricmanage";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum FabricManager {
    /// The host's processes cannot be seen.
    #[default]
    Unknown,
    NotFound,
    /// With its process ID.
    Running(String),
    Ended,
}

impl FabricManager {
    /// Looks among the host's processes, which include those of a driver container. It blocks.
    pub fn look_again(self, root: &Path) -> Self {
        let name = |pid: &str| value(&root.join(format!("proc/{pid}/comm")));
        let is_it = |pid: &String| name(pid).is_ok_and(|name| name.starts_with(NAME));
        if matches!(&self, Self::Running(pid) if is_it(pid)) {
            return self;
        }
        let mut pids = names(&root.join("proc")).into_iter().flatten().filter(|it| it.parse::<u32>().is_ok());
        match (pids.find(is_it), self) {
            (Some(pid), _) => Self::Running(pid),
            _ if name("1").is_err() => Self::Unknown,
            (None, Self::Running(_) | Self::Ended) => Self::Ended,
            (None, _) => Self::NotFound,
        }
    }
}
