//! What a vendor asks for. Each report gets a new folder, since an earlier one may know what the cluster has forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use haulout_api::node_health::Inventory;
use haulout_api::{HardwareRepair, Incident, NodeHealth};
use haulout_health::Fault;
use haulout_k8s::client::REQUEST_TIMEOUT;
use haulout_k8s::incident::IncidentExt;
use haulout_k8s::node::{self, NodeObject};
use haulout_k8s::requester;
use haulout_planner::{MachineId, PastIncident};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeSystemInfo;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;

use super::{logs, wait};
use crate::actions::Scene;
use crate::connection::refusal;
use crate::output::{Format, Output};
use crate::screen::{Screen, listed};
use crate::view::{self, Moment};

/// Those of GPU Feature Discovery, and those that say what the machine is and where.
const LABELS: [&str; 4] =
    ["nvidia.com/", "node.kubernetes.io/instance-type", "topology.kubernetes.io/", "network.topology.nvidia.com/"];
const GPU_OPERATORS_SWITCHES: &str = "nvidia.com/gpu.deploy.";

/// Its JSON form is `report.json`, so fields are only ever added.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    time: Timestamp,
    node: String,
    /// The name under which it was handed over.
    original_node: String,
    reason: String,
    requested_by: String,
    parked_since: Option<Timestamp>,
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    node_info: Option<NodeSystemInfo>,
    labels: BTreeMap<String, String>,
    inventory: Inventory,
    faults: Vec<Fault>,
    /// Oldest first.
    incidents: Vec<Incident>,
    history: Vec<Moment>,
    logs_on_host: String,
    /// Below the report's folder.
    logs: Vec<String>,
    /// What is missing, and why.
    gaps: Vec<String>,
}

/// Returns its folder, and what it lacks. `limit` is for fetching the logs.
pub async fn write(
    scene: &Scene,
    repair: &HardwareRepair,
    parent: &Path,
    limit: Duration,
) -> Result<(PathBuf, Vec<String>)> {
    let (name, time) = (repair.node_name(), haulout_planner::whole_seconds(Timestamp::now()));
    // A folder's name has room for 255 bytes.
    let stem = format!("rma-{name:.200}-{}", time.strftime("%Y%m%d-%H%M%S"));
    let folder = new_folder(parent, &stem).with_context(|| format!("cannot make a folder in {}", parent.display()))?;
    let mut report = Report {
        time,
        node: name.to_owned(),
        original_node: repair.spec.node_name.clone(),
        reason: repair.spec.reason.clone(),
        requested_by: requester::of(&repair.metadata),
        parked_since: repair.status.as_ref().and_then(|status| Some(status.park_time.as_ref()?.0)),
        logs_on_host: logs::host_folder(&scene.client, &scene.view.namespace).await,
        ..Report::default()
    };
    let node = report.gather(scene, repair).await;

    let failures = match &node {
        Some(node) if node.ready => {
            let fetched = logs::fetch(&scene.client, name, &report.logs_on_host, &folder, limit).await;
            report.logs = fetched.files;
            fetched.failures
        }
        _ => vec!["it has no Ready Node to fetch them from".to_owned()],
    };
    if !failures.is_empty() {
        let (place, causes) = (&report.logs_on_host, failures.join("; "));
        report.gaps.push(format!("logs are missing, so look in {place} on the host: {causes}"));
    }
    if node.is_some_and(|node| node.ready && !wait::has_logs(repair, &node)) && !repair.spec.done {
        let again = scene.flags.on_command(&format!("haulout rma {name} --wait"));
        report.gaps.push(format!("fresh logs are collected once it is parked; `{again}` writes a report with them"));
    }

    let text = anstream::adapter::strip_str(&Screen::drawn(|screen| report.draw(screen))).to_string();
    for (file, text) in
        [("report.txt", text), ("report.json", Output { format: Format::Json }.render(&report, |_| {})?)]
    {
        let path = folder.join(file);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok((folder, report.gaps))
}

fn new_folder(parent: &Path, stem: &str) -> std::io::Result<PathBuf> {
    std::fs::create_dir_all(parent)?;
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut builder = std::fs::DirBuilder::new();
    // Logs hold the host's configuration, which is not for this machine's other users.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    for name in std::iter::once(stem.to_owned()).chain((2..100).map(|count| format!("{stem}-{count}"))) {
        match builder.create(parent.join(&name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return made.map(|()| parent.join(name)),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

impl Report {
    /// What cannot be read leaves a gap, and no more.
    async fn read<T: Default>(&mut self, what: &str, reading: impl Future<Output = Result<T>>) -> T {
        let read = tokio::time::timeout(REQUEST_TIMEOUT, reading).await.context("the API server did not answer");
        read.flatten().inspect_err(|error| self.gaps.push(format!("cannot read {what}: {error:#}"))).unwrap_or_default()
    }

    /// Returns the machine's Node, if it has one.
    async fn gather(&mut self, scene: &Scene, repair: &HardwareRepair) -> Option<haulout_planner::Node> {
        let (client, name) = (&scene.client, repair.node_name());
        let known = MachineId::from_names(repair.status.as_ref().map_or(&[], |status| &status.machine));
        let (nodes, healths) = (Api::<NodeObject>::all(client.clone()), Api::<NodeHealth>::all(client.clone()));
        let stored = self.read("the Node", async { nodes.get_opt(name).await.map_err(refusal) }).await;
        let found = stored.clone().map(node::decode);
        let (node, meta) = found.filter(|(node, _)| !node.machine_id().is_other_than(&known)).unzip();
        let machine = node.as_ref().map_or(known, |node| node.machine_id());
        self.system_uuid.clone_from(&machine.system_uuid);

        if let Some((node, meta)) = node.as_ref().zip(meta) {
            let is_wanted =
                |key: &str| LABELS.iter().any(|it| key.starts_with(it)) && !key.starts_with(GPU_OPERATORS_SWITCHES);
            let labels = node.labels.iter().filter(|(key, _)| is_wanted(key));
            self.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
            self.provider_id = meta.provider_id;
            self.node_info = stored.and_then(|stored| stored.system_info().cloned());
            // An observer keeps no inventory.
            let health = self.read("its NodeHealth", async { healths.get_opt(name).await.map_err(refusal) }).await;
            let inventory = health.filter(|it| it.spec.node_uid == node.uid).and_then(|it| it.spec.inventory);
            self.inventory = inventory.map(|it| *it).unwrap_or_default();
            self.faults = scene.observer().health(name).map(|health| health.faults.to_vec()).unwrap_or_default();
            if self.inventory.gpus.is_empty() {
                self.gaps.push("the GPUs' serials are missing, because its agent has reported none".to_owned());
            }
        } else {
            self.provider_id = Some(machine.id.clone()).filter(|id| id.contains("://")).unwrap_or_default();
            self.gaps.push("serials, versions and open faults are missing, because it has no Node".to_owned());
        }

        let names = BTreeSet::from([name, &repair.spec.node_name]);
        let mut incidents = self.read("the incidents", view::list::<Incident>(client, ListParams::default())).await;
        let is_fitted = |uuid: &String| self.inventory.gpus.iter().any(|gpu| gpu.uuid.eq_ignore_ascii_case(uuid));
        let is_its = |past: PastIncident| match machine.is_known() && past.machine.is_known() {
            true => machine.is(&past.machine) || past.gpus.iter().any(is_fitted),
            false => names.contains(&*past.node),
        };
        incidents.retain(|incident| incident.to_past().is_some_and(is_its));
        incidents.sort_by_key(ResourceExt::creation_timestamp);
        incidents.iter_mut().for_each(|incident| incident.metadata.managed_fields = None);
        self.incidents = incidents;
        for name in names {
            let moments = self.read(&format!("the history of {name}"), view::timeline(client, name)).await;
            self.history.extend(moments.into_iter().map(|moment| Moment { node: name.to_owned(), ..moment }));
        }
        self.history.sort_by_key(|moment| moment.time.as_second());
        node
    }

    fn draw(&self, screen: &mut Screen) {
        screen.line(format!("Hardware repair of {}, as of {:.0}", self.node, self.time));
        let info = self.node_info.clone().unwrap_or_default();
        let facts = [
            ("Reason", self.reason.clone()),
            ("Asked for by", self.requested_by.clone()),
            ("Parked since", self.parked_since.map(|time| format!("{time:.0}")).unwrap_or_default()),
            ("Earlier name", if self.original_node == self.node { String::new() } else { self.original_node.clone() }),
            ("Vendor", self.inventory.vendor.clone()),
            ("Product", self.inventory.product.clone()),
            ("Serial", self.inventory.serial.clone()),
            ("Board serial", self.inventory.board_serial.clone()),
            ("Chassis serial", self.inventory.chassis_serial.clone()),
            ("BIOS", self.inventory.bios_version.clone()),
            ("Provider ID", self.provider_id.clone()),
            ("System UUID", self.system_uuid.clone()),
            ("Machine ID", info.machine_id),
            ("Boot ID", info.boot_id),
            ("Operating system", info.os_image),
            ("Architecture", info.architecture),
            ("Kernel", info.kernel_version),
            ("Container runtime", info.container_runtime_version),
            ("Kubelet", info.kubelet_version),
            ("NVIDIA driver", self.inventory.driver_version.clone()),
        ];
        section(screen, "Machine", &[], pairs(facts));
        if !self.gaps.is_empty() {
            section(screen, "What this report lacks", &[], self.gaps.iter().map(|gap| [gap.clone()]));
        }
        let gpus = self.inventory.gpus.iter();
        let gpus = gpus.map(|it| [&it.pci_address, &it.serial, &it.uuid, &it.model].map(String::clone));
        section(screen, "GPUs", &["PCI ADDRESS", "SERIAL", "UUID", "MODEL"], gpus);
        section(screen, "Labels", &[], pairs(self.labels.iter().map(|(key, value)| (&**key, value.clone()))));
        section(screen, "Open faults", &[], self.faults.iter().flat_map(fault));
        section(screen, "Incidents", &[], self.incidents.iter().flat_map(incident));
        let moments = self.history.iter().map(|it| [format!("{:.0}", it.time), it.claim.clone(), it.text.clone()]);
        section(screen, "History", &["TIME", "CLAIM", "WHAT HAPPENED"], moments);
        let title = format!("Logs, from {} on the host", self.logs_on_host);
        section(screen, &title, &[], self.logs.iter().map(|file| [file.clone()]));
    }
}

fn section<const N: usize>(screen: &mut Screen, title: &str, heads: &[&str], rows: impl Iterator<Item = [String; N]>) {
    screen.gap();
    screen.line(format!("== {title} =="));
    let mut rows = rows.map(|row| row.map(Into::into).into()).peekable();
    if rows.peek().is_some() { screen.table(heads, rows) } else { screen.line("None.") }
}

/// Those that have a value, and then an empty line.
fn pairs<'a>(all: impl IntoIterator<Item = (&'a str, String)>) -> impl Iterator<Item = [String; 2]> {
    let rows: Vec<_> = all.into_iter().filter(|it| !it.1.is_empty()).map(|(key, value)| [key.into(), value]).collect();
    let gap = (!rows.is_empty()).then(Default::default);
    rows.into_iter().chain(gap)
}

fn fault(Fault { boot_id, first_seen, event, .. }: &Fault) -> impl Iterator<Item = [String; 2]> {
    let parts = event.entities_impacted.iter().map(|it| format!("{} {}", it.entity_type, it.entity_value));
    let facts = [
        ("Check", format!("{} ({})", event.check_name, if event.is_fatal { "fatal" } else { "not fatal" })),
        ("Message", event.message.clone()),
        ("Codes", listed(&event.error_code)),
        ("Parts", listed(parts)),
        ("Advice", event.recommended_action.to_string()),
        ("Monitor", event.agent.clone()),
        ("First seen", format!("{first_seen:.0}")),
        ("Boot ID", boot_id.clone()),
    ];
    pairs(facts.into_iter().chain(event.metadata.iter().map(|(key, value)| (&**key, value.clone()))))
}

fn incident(incident: &Incident) -> impl Iterator<Item = [String; 2]> {
    let opened = incident.creation_timestamp().map(|time| format!("{:.0}", time.0)).unwrap_or_default();
    let mut facts = vec![("Incident", format!("{} on {}, {opened}", incident.name_any(), incident.spec.node_name))];
    if let Some(status) = &incident.status {
        facts.extend(status.faults.iter().map(|fault| ("Fault", fault.clone())));
        facts.push(("GPUs", listed(&status.gpus)));
        facts.extend(status.repairs.iter().map(|it| {
            let outcome = it.outcome.as_deref().unwrap_or("no result");
            ("Tried", format!("{} at {:.0}: {outcome} {}", it.action, it.start_time.0, it.message))
        }));
        facts.push(("Outcome", format!("{:?}: {}", status.phase, status.message)));
    }
    pairs(facts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_never_takes_the_place_of_anything() -> Result<()> {
        let parent = tempfile::tempdir()?;
        std::fs::write(parent.path().join("rma"), "somebody's")?;
        assert_eq!(new_folder(parent.path(), "rma")?, parent.path().join("rma-2"));
        assert_eq!(new_folder(parent.path(), "rma")?, parent.path().join("rma-3"));
        assert!(new_folder(&parent.path().join("rma"), "rma").is_err());
        Ok(())
    }
}
