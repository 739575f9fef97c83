//! The loop that tells the API server what a simulated node and its pods are doing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::MissedTickBehavior;

use super::Shared;
use super::behaviour::Behaviour;
use super::pod::{Request, Run};

/// Also how long a container runs when nothing holds it.
const STEP: Duration = Duration::from_millis(50);
const HEARTBEAT: SignedDuration = SignedDuration::from_secs(10);

enum Power {
    Up,
    /// The reboot has begun, but the Node still reads Ready.
    ShuttingDown {
        since: Timestamp,
    },
    Down {
        since: Timestamp,
    },
    /// Holds the ID so that a repeated report cannot look like a second reboot.
    Booting {
        id: String,
    },
}

struct Tracked {
    run: Run,
    reported: Option<Run>,
    removed: bool,
}

pub struct Kubelet {
    name: String,
    client: Client,
    shared: Arc<Shared>,
    power: Power,
    next_heartbeat: Timestamp,
    /// By UID.
    pods: BTreeMap<String, Tracked>,
}

impl Kubelet {
    /// Boots the machine and creates its Node.
    pub async fn register(name: &str, client: Client, shared: Arc<Shared>) -> Result<Self> {
        create_node(&client, name, &shared.machine.boot()?).await?;
        shared.machine.start_agent()?;
        let (name, pods) = (name.to_owned(), BTreeMap::new());
        Ok(Self { name, client, shared, power: Power::Up, next_heartbeat: Timestamp::MIN, pods })
    }

    /// Runs until it is aborted. A step that fails is logged and then taken again.
    pub async fn run(mut self, mut log: File) {
        let bound_here = watcher::Config::default().fields(&format!("spec.nodeName={}", self.name));
        let (store, writer) = reflector::store();
        let mut changes =
            pin!(watcher(Api::<Pod>::all(self.client.clone()), bound_here).default_backoff().reflect(writer));
        let mut steps = tokio::time::interval(STEP);
        steps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let result = tokio::select! {
                // Changes first, so that a step acts on the latest pods even when steps run late.
                biased;
                Some(change) = changes.next() => change.map(drop).context("cannot watch pods"),
                _ = steps.tick() => self.step(&store.state()).await,
            };
            if let Err(error) = result {
                let _ = writeln!(log, "{} {error:#}", Timestamp::now());
            }
        }
    }

    async fn step(&mut self, pods: &[Arc<Pod>]) -> Result<()> {
        let now = Timestamp::now();
        let behaviour = self.shared.behaviour.lock().unwrap().clone();
        if !matches!(self.power, Power::Down { .. }) && now >= self.next_heartbeat {
            // Not skewed: the node controller would take a clock that is set back for a dead node.
            self.renew_lease(now).await.context("cannot renew the Lease")?;
            if matches!(self.power, Power::Up) && self.is_given_up().await? {
                self.report(json!({"conditions": conditions(true, now + behaviour.clock_skew)})).await?;
            }
            self.next_heartbeat = now + HEARTBEAT;
        }
        match &self.power {
            Power::Up if self.shared.reboot.swap(false, Ordering::Relaxed) => {
                self.power = Power::ShuttingDown { since: now };
            }
            Power::Up => {
                self.pods.retain(|uid, _| pods.iter().any(|pod| pod.metadata.uid.as_ref() == Some(uid)));
                let mut result = Ok(());
                for pod in pods {
                    // One pod's trouble must not hold up the others.
                    let synced = self.sync(pod, &behaviour, now).await;
                    result = result.and(synced.with_context(|| format!("pod {}", pod.name_any())));
                }
                return result;
            }
            Power::ShuttingDown { since } if now.duration_since(*since) >= behaviour.shutdown => {
                self.shared.machine.kill_agent();
                self.report(json!({"conditions": conditions(false, now + behaviour.clock_skew)})).await?;
                self.shared.is_down.store(true, Ordering::Relaxed);
                self.power = Power::Down { since: now };
            }
            Power::Down { since } if now.duration_since(*since) >= behaviour.downtime => {
                self.shared.is_down.store(false, Ordering::Relaxed);
                self.power = Power::Booting { id: self.shared.machine.boot()? };
                for pod in pods {
                    if let Some(tracked) = self.pods.get_mut(&pod.uid().unwrap_or_default()) {
                        tracked.run.survive_reboot(pod, now);
                    }
                }
            }
            Power::Booting { id } => {
                if Api::<Node>::all(self.client.clone()).get_metadata_opt(&self.name).await?.is_none() {
                    create_node(&self.client, &self.name, id).await?;
                }
                let conditions = conditions(true, now + behaviour.clock_skew);
                self.report(json!({"conditions": conditions, "nodeInfo": {"bootID": id}})).await?;
                self.shared.machine.start_agent()?;
                self.power = Power::Up;
            }
            Power::ShuttingDown { .. } | Power::Down { .. } => {}
        }
        Ok(())
    }

    async fn sync(&mut self, pod: &Pod, behaviour: &Behaviour, now: Timestamp) -> Result<()> {
        let fresh = || Tracked { run: Run::new(pod, now), reported: None, removed: false };
        let tracked = self.pods.entry(pod.uid().unwrap_or_default()).or_insert_with(fresh);
        if tracked.removed {
            return Ok(());
        }
        let request = tracked.run.advance(pod, behaviour, now);
        if request == Some(Request::Reboot) {
            self.power = Power::ShuttingDown { since: now };
        }

        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        // The node controller marks the pods of a node that was down as not ready, possibly after it is back.
        if tracked.reported.as_ref() != Some(&tracked.run) || (tracked.run.is_ready() && !reads_ready(pod)) {
            let patch = json!({"metadata": {"uid": pod.uid()}, "status": tracked.run.status(behaviour.clock_skew)});
            api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(patch)).await?;
            tracked.reported = Some(tracked.run.clone());
        }
        if request == Some(Request::Remove) {
            let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
            api.delete_opt(&pod.name_any(), &DeleteParams::default().grace_period(0).preconditions(this_pod)).await?;
            tracked.removed = true;
        }
        Ok(())
    }

    async fn report(&self, status: Value) -> Result<()> {
        let nodes = Api::<Node>::all(self.client.clone());
        let patch = Patch::Strategic(json!({"status": status}));
        nodes.patch_status(&self.name, &PatchParams::default(), &patch).await.context("cannot report the Node")?;
        Ok(())
    }

    /// Whether the node controller has missed the heartbeat for too long, as it does when the API server is away.
    async fn is_given_up(&self) -> Result<bool> {
        let node = Api::<Node>::all(self.client.clone()).get_opt(&self.name).await.context("cannot read the Node")?;
        let conditions = node.and_then(|node| node.status?.conditions).unwrap_or_default();
        Ok(conditions.iter().any(|it| it.type_ == "Ready" && it.reason.as_deref() == Some("NodeStatusUnknown")))
    }

    async fn renew_lease(&self, now: Timestamp) -> Result<()> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.name},
            "spec": {"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": MicroTime(now)},
        });
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        leases.patch(&self.name, &PatchParams::apply("kubelet").force(), &Patch::Apply(lease)).await?;
        Ok(())
    }
}

async fn create_node(client: &Client, name: &str, boot_id: &str) -> Result<()> {
    let node = serde_json::from_value(manifest(name, boot_id))?;
    Api::<Node>::all(client.clone()).create(&Default::default(), &node).await.context("cannot register the Node")?;
    Ok(())
}

fn reads_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn conditions(ready: bool, now: Timestamp) -> Value {
    let now = Time(now);
    let condition = |kind: &str, status: &str, reason: &str| json!({"type": kind, "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now});
    let (status, reason) = if ready { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
    json!([
        condition("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        condition("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        condition("PIDPressure", "False", "KubeletHasSufficientPID"),
        condition("Ready", status, reason),
    ])
}

fn manifest(name: &str, boot_id: &str) -> Value {
    let capacity = json!({"cpu": "96", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8"});
    json!({
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "beta.kubernetes.io/os": "linux",
                "nvidia.com/gpu.present": "true",
            },
        },
        "spec": {"providerID": format!("sandbox://{name}")},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": conditions(true, Timestamp::now()),
            "nodeInfo": {"bootID": boot_id, "kubeletVersion": "simulated", "operatingSystem": "linux"},
        },
    })
}
