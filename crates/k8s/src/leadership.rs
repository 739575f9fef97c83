//! What a leader says about itself on its Lease, so that an observer plans with the same settings.

use std::collections::BTreeSet;

use haulout_api::{FleetPolicy, keys};
use haulout_planner::Settings;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};

pub const LEASE: &str = "haulout";

/// The key's last part is the format's version.
const KEY: &str = "haulout.dev/charter.v1";
/// How far an observer's clock may be ahead of the leader's.
const SKEW: SignedDuration = SignedDuration::from_secs(30);

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PublishedSettings {
    /// Empty if the leader has not said.
    pub version: String,
    pub settings: Settings,
    pub nodewright_namespace: Option<String>,
}

impl PublishedSettings {
    pub fn sign(&self, lease: &mut Lease) {
        lease.annotations_mut().insert(KEY.to_owned(), serde_json::json!(self).to_string());
    }
}

/// Who leads in one namespace, or last did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub namespace: String,
    /// The pod or host that holds the Lease, unless it has let it go or run out.
    pub leader: Option<String>,
    pub published: PublishedSettings,
}

impl Leadership {
    /// Where no operator has ever run.
    pub fn vacant(namespace: &str) -> Self {
        let settings = Settings { namespace: namespace.to_owned(), ..Settings::default() };
        Self {
            namespace: namespace.to_owned(),
            leader: None,
            published: PublishedSettings { settings, ..PublishedSettings::default() },
        }
    }

    /// The namespaces in which Haulout may be, by what only an administrator can make. A tenant can make a Lease.
    pub async fn homes(client: &Client) -> BTreeSet<String> {
        let (bindings, policies) =
            (Api::<ClusterRoleBinding>::all(client.clone()), Api::<FleetPolicy>::all(client.clone()));
        let everything = ListParams::default();
        let (binding, policies) = tokio::join!(bindings.get("haulout-operator"), policies.list(&everything));
        let of_chart = binding.into_iter().flat_map(|it| it.subjects).flatten().flat_map(|subject| subject.namespace);
        let of_policies = policies.into_iter().flatten().flat_map(|it| it.status).map(|status| status.namespace);
        of_chart.chain(of_policies).chain([keys::HAULOUT.to_owned()]).collect()
    }

    /// Every Lease of ours in `namespace`, or else in any of the [`homes`](Self::homes). Those with a leader come first.
    pub async fn find(client: &Client, namespace: Option<&str>) -> kube::Result<Vec<Self>> {
        let leases: Api<Lease> =
            namespace.map_or_else(|| Api::all(client.clone()), |it| Api::namespaced(client.clone(), it));
        let leases = leases.list(&ListParams::default().fields(&format!("metadata.name={LEASE}"))).await?;
        let mut found: Vec<_> = leases.iter().map(|lease| Self::read(lease, Timestamp::now())).collect();
        if namespace.is_none() {
            let homes = Self::homes(client).await;
            found.retain(|it| homes.contains(&it.namespace));
        }
        found.sort_by_key(|it| it.leader.is_none());
        Ok(found)
    }

    pub fn read(lease: &Lease, now: Timestamp) -> Self {
        let vacant = Self::vacant(&lease.namespace().unwrap_or_default());
        let is_fresh = lease.spec.as_ref().is_some_and(|spec| {
            let duration = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or_default().into());
            spec.renew_time.as_ref().is_some_and(|renewed| now.duration_since(renewed.0) < duration + SKEW)
        });
        let host = holder(lease).filter(|_| is_fresh).and_then(|identity| identity.split('_').next());
        let published = lease.annotations().get(KEY).and_then(|text| serde_json::from_str(text).ok());
        Self {
            leader: host.map(str::to_owned),
            published: published.unwrap_or(vacant.published),
            namespace: vacant.namespace,
        }
    }
}
