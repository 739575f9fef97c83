//! Keeps the hub's ConfigMap true: present while there is a hub, and absent while there is none.

use std::time::Duration;

use futures::StreamExt;
use haulout_k8s::watch::Retrying;
use haulout_proto::directory::{CONFIG_MAP, Directory};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, DeleteParams, PostParams};
use kube::runtime::watcher::watch_object;

use crate::ingest::session::{Failure, Session};

const RETRY: Duration = Duration::from_secs(2);

pub(crate) async fn run(session: &Session, namespace: &str, directory: Option<Directory>) {
    let api = Api::<ConfigMap>::namespaced(session.client.clone(), namespace);
    let wanted = directory.as_ref().map(Directory::to_config_map);
    let mut versions = watch_object(api.clone(), CONFIG_MAP).retrying(format!("the ConfigMap {CONFIG_MAP}"));
    while let Some(version) = versions.next().await {
        if let Err(error) = version {
            tracing::warn!(%error, "cannot watch the ConfigMap {CONFIG_MAP}");
            continue;
        }
        while let Err(error) = fix(session, &api, wanted.as_ref()).await {
            tracing::warn!(%error, "agents may not find the hub");
            tokio::time::sleep(RETRY).await;
        }
    }
}

async fn fix(session: &Session, api: &Api<ConfigMap>, wanted: Option<&ConfigMap>) -> Result<(), Failure> {
    let params = PostParams::default();
    match (session.read("read the hub's ConfigMap", api.get_opt(CONFIG_MAP)).await?, wanted) {
        (None, None) => {}
        (Some(stored), Some(wanted)) if stored.data == wanted.data => {}
        (Some(stored), Some(wanted)) => {
            let fixed = ConfigMap { data: wanted.data.clone(), ..stored };
            session.write("update the hub's ConfigMap", api.replace(CONFIG_MAP, &params, &fixed)).await?;
        }
        (None, Some(wanted)) => drop(session.write("create the hub's ConfigMap", api.create(&params, wanted)).await?),
        (Some(_), None) => {
            session.write("delete the hub's ConfigMap", api.delete(CONFIG_MAP, &DeleteParams::default())).await?;
        }
    }
    Ok(())
}
