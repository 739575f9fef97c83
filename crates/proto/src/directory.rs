//! The ConfigMap in which the leader tells agents where its hub is.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

pub const CONFIG_MAP: &str = "haulout-hub";
/// The name in the hub's certificate. No DNS record has it.
pub const SERVER_NAME: &str = "haulout-hub";

const KEY: &str = "hub.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Directory {
    pub address: SocketAddr,
    /// In PEM. It is the only one that agents trust.
    pub certificate: String,
    /// User names, such as `system:serviceaccount:nvsentinel:csp-health-monitor`.
    pub cross_node_service_accounts: Vec<String>,
    pub sinks: Vec<String>,
}

impl Directory {
    pub fn to_config_map(&self) -> ConfigMap {
        let mut content = serde_json::json!(self);
        content["format"] = FORMAT.into();
        ConfigMap {
            metadata: ObjectMeta { name: Some(CONFIG_MAP.to_owned()), ..ObjectMeta::default() },
            data: Some([(KEY.to_owned(), content.to_string())].into()),
            ..ConfigMap::default()
        }
    }

    pub fn from_config_map(stored: &ConfigMap) -> Result<Self, String> {
        let text = stored.data.as_ref().and_then(|data| data.get(KEY)).ok_or(format!("it has no {KEY}"))?;
        let content: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if content["format"] != FORMAT {
            return Err(format!("it does not have format {FORMAT}; run the same version as the operator"));
        }
        let directory: Self = serde_json::from_value(content).map_err(|error| error.to_string())?;
        // A sink's name becomes part of a file's.
        let is_plain = |name: &String| {
            (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if directory.sinks.len() > 16 || !directory.sinks.iter().all(is_plain) {
            return Err("it must list at most 16 sinks, named with letters, digits, '-' and '_'".to_owned());
        }
        Ok(directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_reads_back_and_others_are_refused() {
        const V1: &str = r#"{"format": 1, "address": "[fd00::1]:50051", "certificate": "PEM",
            "crossNodeServiceAccounts": ["system:serviceaccount:a:b"], "sinks": ["grpc"]}"#;
        let read = |text: &str| {
            let data = Some([(KEY.to_owned(), text.to_owned())].into());
            Directory::from_config_map(&ConfigMap { data, ..ConfigMap::default() })
        };
        let directory = read(V1).unwrap();
        assert_eq!(Directory::from_config_map(&directory.to_config_map()), Ok(directory));
        assert!(read(&V1.replace(r#""format": 1"#, r#""format": 2"#)).unwrap_err().contains("format"));
        assert!(read(&V1.replace("grpc", "../grpc")).unwrap_err().contains("sinks"));
    }
}
