//! What one receiver has been told, and the ConfigMap that keeps it for the next leader.

use std::collections::BTreeSet;

use haulout_api::fleet_policy::Receiver;
use haulout_controller::Subject;
use haulout_health::{digest, object_name};
use haulout_k8s::client::Error;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ObjectMeta, PostParams};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::client::Cluster;

/// A format that this release would misread gets another key. Other keys are written back as they are.
const KEY: &str = "announced.v1";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Announced {
    /// How many messages the receiver has accepted.
    pub messages: u64,
    /// The problems that it has been told of, and not yet of their end.
    pub open: BTreeSet<Subject>,
    /// Why the latest message did not arrive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// One ConfigMap for each receiver of a policy, so that none waits for another's write. It goes with the policy.
pub struct Store {
    pub name: String,
    owner: OwnerReference,
}

impl Store {
    pub fn new(owner: OwnerReference, receiver: &Receiver) -> Self {
        let suffix = digest([&owner.uid, &format!("{:?}", receiver.kind), &receiver.secret]);
        Self { name: object_name(&format!("notifications-{}", owner.name), &suffix), owner }
    }

    async fn get(&self, cluster: &Cluster) -> Result<Option<ConfigMap>, Error> {
        cluster.read("read what was announced", cluster.own().get_opt(&self.name)).await
    }

    pub async fn load(&self, cluster: &Cluster) -> Result<Announced, Error> {
        Ok(self.get(cluster).await?.map(|map| self.read(&map)).unwrap_or_default())
    }

    pub async fn save(&self, cluster: &Cluster, announced: &Announced) -> Result<(), Error> {
        let (api, params, action) = (cluster.own::<ConfigMap>(), PostParams::default(), "store what was announced");
        let map = self.written(self.get(cluster).await?, announced);
        match map.metadata.resource_version {
            Some(_) => cluster.write(action, api.replace(&self.name, &params, &map)).await.map(drop),
            None => cluster.write(action, api.create(&params, &map)).await.map(drop),
        }
    }

    /// It is better to repeat a problem than to fall silent.
    fn read(&self, map: &ConfigMap) -> Announced {
        let Some(text) = map.data.as_ref().and_then(|data| data.get(KEY)) else { return Announced::default() };
        serde_json::from_str(text).unwrap_or_else(|error| {
            warn!(config_map = self.name, %error, "cannot read what was announced, so it is announced again");
            Announced::default()
        })
    }

    fn written(&self, stored: Option<ConfigMap>, announced: &Announced) -> ConfigMap {
        let (name, owner_references) = (Some(self.name.clone()), Some(vec![self.owner.clone()]));
        let metadata = ObjectMeta { name, owner_references, ..ObjectMeta::default() };
        let mut map = stored.unwrap_or(ConfigMap { metadata, ..ConfigMap::default() });
        map.data.get_or_insert_default().insert(KEY.to_owned(), serde_json::json!(announced).to_string());
        map
    }
}

#[cfg(test)]
mod tests {
    use haulout_api::fleet_policy::ReceiverKind;
    use serde_json::Value;

    use super::*;

    fn fixture() -> (Store, ConfigMap) {
        let map: ConfigMap = serde_json::from_str(include_str!("../../tests/fixtures/announced-v1.json")).unwrap();
        let owner = map.metadata.owner_references.clone().unwrap().remove(0);
        (Store::new(owner, &Receiver { kind: ReceiverKind::Slack, secret: "slack".to_owned() }), map)
    }

    #[test]
    fn the_first_format_is_found_opens_and_is_written_back_whole() {
        let (store, map) = fixture();
        assert_eq!(Some(&store.name), map.metadata.name.as_ref());
        let announced = store.read(&map);
        let open = [Subject::Breaker("h100".into()), Subject::Rollout("driver".into()), Subject::Node("gpu-1".into())];
        assert_eq!((announced.messages, &announced.open), (3, &open.into()));
        let content = |map: &ConfigMap| serde_json::from_str::<Value>(&map.data.as_ref().unwrap()[KEY]).unwrap();
        let written = store.written(None, &announced);
        assert_eq!((content(&written), written.metadata), (content(&map), map.metadata));
    }

    #[test]
    fn what_cannot_be_read_is_announced_again_and_a_later_format_is_kept() {
        let (store, mut map) = fixture();
        map.data = Some([(KEY.to_owned(), "{".to_owned()), ("announced.v2".to_owned(), "later".to_owned())].into());
        assert_eq!(store.read(&map), Announced::default());
        assert_eq!(store.written(Some(map), &Announced::default()).data.unwrap()["announced.v2"], "later");
    }
}
