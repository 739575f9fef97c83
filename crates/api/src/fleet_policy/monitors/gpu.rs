//! `monitors.gpu`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MonitorMode;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuMonitor {
    /// The default is Act.
    pub mode: Option<MonitorMode>,
}

impl GpuMonitor {
    pub(super) fn check(&self) -> Result<(), String> {
        Ok(())
    }
}
