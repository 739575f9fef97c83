//! Go templates that give one Kubernetes resource as YAML.
//!
//! Go pastes values into the YAML, so a quote in a monitor's message can break or change the resource. Here each piece
//! of text knows whether the template or the data supplied it. The YAML is parsed with a token for each piece of data,
//! and the data is put into the parsed strings. `gotmpl` parses and formats. Its executor is not used, since its values
//! can neither carry that mark nor be an enum that prints as a name and compares as a number.

mod data;
mod functions;
mod parse;
mod run;
mod value;
mod yaml;

use std::sync::Arc;

pub use self::data::{DrainValues, RepairValues, TestValues};

/// A parsed template. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Template(Arc<parse::Tree>);

impl Template {
    /// Checks syntax, size, nesting and the names of functions. As in Go, an unknown field fails only when it is used.
    pub fn parse(text: &str) -> Result<Self, String> {
        parse::parse(text).map(Arc::new).map(Self)
    }

    /// The resource that asks for a repair: always one mapping.
    pub fn repair(&self, v: &RepairValues) -> Result<serde_json::Value, String> {
        yaml::resource(&run::run(&self.0, v.root())?)
    }

    /// The resource that runs a validation test: always one mapping.
    pub fn test(&self, v: &TestValues) -> Result<serde_json::Value, String> {
        yaml::resource(&run::run(&self.0, v.root())?)
    }

    /// The resource that asks for a drain: always one mapping.
    pub fn drain(&self, v: &DrainValues) -> Result<serde_json::Value, String> {
        yaml::resource(&run::run(&self.0, v.root())?)
    }
}
