//! `monitors.nic`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MonitorMode;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NicMonitor {
    /// The default is Report.
    pub mode: Option<MonitorMode>,
}

impl NicMonitor {
    pub(super) fn check(&self) -> Result<(), String> {
        Ok(())
    }
}
