//! Secrets in the operator's namespace. They are read for each call, so that a changed one applies at once.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::{Error, describe};

pub struct Keys {
    name: String,
    secret: Secret,
}

impl Keys {
    pub async fn read(secrets: &Api<Secret>, name: &str) -> Result<Self, Error> {
        let secret = secrets.get(name).await.map_err(|error| {
            let why = describe(&error);
            Error::Busy(format!("cannot read the Secret {name}: {why}; it must be in the operator's namespace"))
        })?;
        Ok(Self { name: name.to_owned(), secret })
    }

    /// It changes whenever a key does.
    pub fn version(&self) -> Option<&str> {
        self.secret.metadata.resource_version.as_deref()
    }

    /// Without the final newline that an editor or `echo` leaves.
    pub fn get(&self, key: &str) -> Option<String> {
        let bytes = &self.secret.data.as_ref()?.get(key)?.0;
        Some(String::from_utf8_lossy(bytes).trim_end_matches(['\r', '\n']).to_owned())
    }

    pub fn require(&self, key: &str) -> Result<String, Error> {
        self.get(key).ok_or_else(|| Error::Busy(format!("the Secret {} has no key {key}; add it", self.name)))
    }
}
