//! The commands that show nodes. Scripts read these, so columns and field names are NodeWright's.

use anyhow::Result;
use haulout_api::rollout::WireEntry;
use haulout_k8s::keys::{self, RolloutMark};
use haulout_k8s::node::entries;
use haulout_planner::{Group, RolloutKey, State};
use serde::Serialize;

use super::nodes::{self, Pattern, Stored};
use super::rollout::{self, kind};
use super::{Named, Session, object_name, warn};
use crate::screen::{Screen, Span};

const UNKNOWN: &str = "unknown";
const SIGNALS: [&str; 4] = ["CORDONED", "RUNTIME-REQUIRED-CORDON", "NODE-STATUS", "BOOTSTRAPPED"];
const PACKAGE: [&str; 6] = ["PACKAGE", "VERSION", "STAGE", "STATE", "RESTARTS", "IMAGE"];

/// How one rollout stands on one node.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PackageRow {
    node_name: String,
    skyhook_name: String,
    #[serde(skip)]
    group: Group,
    status: String,
    packages_complete: usize,
    packages_total: usize,
    cordoned: bool,
    runtime_required_cordon: bool,
    node_status: String,
    bootstrapped: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    bootstrapped_at: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    packages: Vec<Progress>,
}

#[derive(Serialize)]
struct Progress {
    name: String,
    version: String,
    stage: &'static str,
    state: &'static str,
    restarts: u32,
    #[serde(skip_serializing_if = "String::is_empty")]
    image: String,
}

impl From<WireEntry> for Progress {
    fn from(WireEntry { name, version, image, stage, state, restarts, .. }: WireEntry) -> Self {
        Self { name, version, stage: stage.as_str(), state: state.as_str(), restarts, image }
    }
}

impl Progress {
    fn cells(&self) -> [String; 6] {
        let restarts = self.restarts.to_string();
        [self.name.as_str(), &self.version, self.stage, self.state, &restarts, &self.image].map(str::to_owned)
    }
}

fn entries_of(stored: &Stored, rollout: &RolloutKey) -> Vec<WireEntry> {
    let entries = stored.entries(rollout).inspect_err(|cause| warn(&format!("{}: {cause}", stored.node.name)));
    let mut entries: Vec<_> = entries::to_wire(&entries.unwrap_or_default()).into_values().collect();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    entries
}

impl PackageRow {
    fn all(nodes: &[Stored], only: Option<&str>) -> Vec<Self> {
        let of = |stored: &Stored| {
            let wanted = stored.rollouts().into_iter().filter(|key| only.is_none_or(|name| name == key.name));
            wanted.map(|key| Self::new(stored, key)).collect::<Vec<_>>()
        };
        nodes.iter().flat_map(of).collect()
    }

    fn new(stored: &Stored, rollout: RolloutKey) -> Self {
        let (entries, node) = (entries_of(stored, &rollout), &stored.node);
        let label = |name| node.labels.get(&keys::prefixed(rollout.group, name)).map(String::as_str);
        let bootstrapped_at = stored.annotation(&keys::prefixed(rollout.group, "bootstrappedAt"));
        Self {
            node_name: node.name.clone(),
            status: stored.mark(RolloutMark::Status, &rollout).unwrap_or(UNKNOWN).to_owned(),
            packages_complete: entries.iter().filter(|entry| entry.state == State::Complete).count(),
            packages_total: entries.len(),
            cordoned: node.state.unschedulable,
            runtime_required_cordon: node.state.runtime_cordon.is_some(),
            node_status: label("status").unwrap_or(UNKNOWN).to_owned(),
            bootstrapped: match (label("bootstrapped"), label("status")) {
                (Some("true"), _) => "true",
                (_, Some(_)) => "false",
                _ => UNKNOWN,
            },
            bootstrapped_at: bootstrapped_at.unwrap_or_default().to_owned(),
            packages: entries.into_iter().map(Progress::from).collect(),
            group: rollout.group,
            skyhook_name: rollout.name,
        }
    }

    fn fraction(&self) -> String {
        format!("{}/{}", self.packages_complete, self.packages_total)
    }

    fn restarts(&self) -> u64 {
        self.packages.iter().map(|package| u64::from(package.restarts)).sum()
    }

    fn signals(&self) -> [String; 4] {
        let (cordoned, for_runtime) = (self.cordoned.to_string(), self.runtime_required_cordon.to_string());
        [cordoned, for_runtime, self.node_status.clone(), self.bootstrapped.to_owned()]
    }
}

/// Each row is cut to the headings, which are underlined as NodeWright's are.
fn table(screen: &mut Screen, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let rule: Vec<_> = headings.iter().map(|heading| "-".repeat(heading.len())).collect();
    let cut = |row: Vec<String>| row.into_iter().take(headings.len()).map(Span::from).collect();
    screen.table(headings, std::iter::once(rule).chain(rows).map(cut));
}

/// With nothing to show, a program still gets a list and a person gets a sentence.
fn show(session: &Session, value: &impl Serialize, none: Option<String>, draw: impl FnOnce(&mut Screen)) -> Result<()> {
    session.output.show(value, |screen| match none {
        Some(none) => screen.line(none),
        None => draw(screen),
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a> {
    skyhook_name: &'a str,
    nodes: Vec<Listed<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed<'a> {
    node_name: &'a str,
    status: &'a str,
    packages_complete: usize,
    packages_total: usize,
    restarts: u64,
}

pub(super) async fn node_list(name: &str, session: &Session) -> Result<()> {
    let all = PackageRow::all(&nodes::list(session, &[], None).await?, Some(name));
    let nodes = all.iter().map(|it| Listed {
        node_name: &it.node_name,
        status: &it.status,
        packages_complete: it.packages_complete,
        packages_total: it.packages_total,
        restarts: it.restarts(),
    });
    let none = all.is_empty().then(|| format!("No nodes found for {name:?}"));
    let list = List { skyhook_name: name, nodes: nodes.collect() };
    show(session, &list, none, |screen| draw_list(screen, name, &all, session.output.is_wide()))
}

fn draw_list(screen: &mut Screen, name: &str, all: &[PackageRow], is_wide: bool) {
    let statuses = ["complete", "erroring", "in_progress", "blocked", "waiting", "disabled", "paused", UNKNOWN];
    let counts = statuses.into_iter().enumerate().filter_map(|(rank, status)| {
        let count = all.iter().filter(|it| it.status == status).count();
        (rank < 3 || count > 0).then(|| format!("{count} {}", status.replace('_', " ")))
    });
    screen.line(format!("{}: {name}", kind(all.iter().map(|it| it.group).min().unwrap_or_default())));
    screen.gap();
    screen.line(format!("Summary: {} nodes ({})", all.len(), counts.collect::<Vec<_>>().join(", ")));
    screen.gap();
    let row = |it: &PackageRow| {
        vec![it.node_name.clone(), it.status.replace("erroring", "ERRORING"), it.fraction(), it.restarts().to_string()]
    };
    let headings = ["NODE", "STATUS", "PACKAGES", "RESTARTS"];
    table(screen, &headings[..if is_wide { 4 } else { 3 }], all.iter().map(row));
}

#[derive(clap::Args)]
pub(super) struct NodeStatus {
    /// Names, or regular expressions for whole names. The default is every node
    #[arg(value_name = "NODE", value_parser = Pattern::parse)]
    nodes: Vec<Pattern>,
    /// Only this NodeWright or Skyhook
    #[arg(long = "nodewright", visible_alias = "skyhook", value_name = "ROLLOUT", value_parser = object_name)]
    rollout: Option<String>,
}

impl NodeStatus {
    pub async fn run(self, session: &Session) -> Result<()> {
        let all = PackageRow::all(&nodes::list(session, &self.nodes, None).await?, self.rollout.as_deref());
        let none = all.is_empty().then(|| "No rollout has marked these nodes".to_owned());
        show(session, &all, none, |screen| draw_status(screen, &all, session.output.is_wide()))
    }
}

fn draw_status(screen: &mut Screen, all: &[PackageRow], is_wide: bool) {
    let row = |it: &PackageRow, middle: &[String]| {
        let names = [it.node_name.clone(), it.skyhook_name.clone()];
        [&names, middle, &it.signals(), std::slice::from_ref(&it.bootstrapped_at)].concat()
    };
    if is_wide {
        let rows = all.iter().flat_map(|it| it.packages.iter().map(move |package| row(it, &package.cells())));
        table(screen, &[&["NODE", "SKYHOOK"][..], &PACKAGE, &SIGNALS, &["BOOTSTRAPPED-AT"]].concat(), rows);
    } else {
        let rows = all.iter().map(|it| row(it, &[it.status.clone(), it.fraction()]));
        table(screen, &[["NODE", "SKYHOOK", "STATUS", "PACKAGES"], SIGNALS].concat(), rows);
    }
}

#[derive(clap::Args)]
pub(super) struct PackageStatus {
    #[arg(value_parser = object_name)]
    package: String,
    #[command(flatten)]
    named: Named,
    /// Only this node, or those that this regular expression matches. It may be repeated
    #[arg(long = "node", value_name = "NODE", value_parser = Pattern::parse)]
    nodes: Vec<Pattern>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Placed<'a> {
    #[serde(flatten)]
    entry: WireEntry,
    node_name: &'a str,
}

impl PackageStatus {
    pub async fn run(self, session: &Session) -> Result<()> {
        let object = rollout::get(&session.client, &self.named.rollout).await?;
        let (key, nodes) = (object.key(), nodes::list(session, &self.nodes, None).await?);
        let mut all = Vec::new();
        for stored in &nodes {
            let entries = entries_of(stored, &key).into_iter().filter(|entry| entry.name == self.package);
            all.extend(entries.map(|entry| Placed { entry, node_name: &stored.node.name }));
        }
        let none = all.is_empty().then(|| format!("No node has state for {} of {}", self.package, key.name));
        show(session, &all, none, |screen| {
            screen.line(format!("{}: {}", kind(key.group), key.name));
            screen.line(format!("Packages: {}", object.package_list().replace(',', ", ")));
            screen.gap();
            let row =
                |it: &Placed| [&[it.node_name.to_owned()][..], &Progress::from(it.entry.clone()).cells()].concat();
            let columns = &PACKAGE[..if session.output.is_wide() { 6 } else { 4 }];
            table(screen, &[&["NODE"][..], columns].concat(), all.iter().map(row));
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::nodewright::nodes::tests::stored;

    fn rows() -> Vec<PackageRow> {
        let state = json!({
            "driver|2.0.0": {"image": "images/driver", "stage": "apply", "state": "erroring", "restarts": 4},
            "tuning|1.0.0": {"image": "images/tuning", "stage": "config", "state": "complete"},
        });
        let marks = json!({
            "skyhook.nvidia.com/nodeState_base": state.to_string(),
            "skyhook.nvidia.com/status_base": "erroring",
            "skyhook.nvidia.com/status_other": "waiting",
        });
        PackageRow::all(&[stored(json!({"skyhook.nvidia.com/status": "erroring"}), marks)], Some("base"))
    }

    /// Each line, with one space between its words.
    fn drawn(draw: impl FnOnce(&mut Screen)) -> Vec<String> {
        let text = anstream::adapter::strip_str(&Screen::drawn(draw)).to_string();
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn the_tables_have_nodewrights_columns() {
        let list = drawn(|screen| draw_list(screen, "base", &rows(), true));
        assert_eq!(list[..4], ["Skyhook: base", "", "Summary: 1 nodes (0 complete, 1 erroring, 0 in progress)", ""]);
        assert_eq!(
            list[4..],
            ["NODE STATUS PACKAGES RESTARTS", "---- ------ -------- --------", "gpu-1 ERRORING 1/2 4"]
        );

        let status = drawn(|screen| draw_status(screen, &rows(), false));
        assert_eq!(status[0], "NODE SKYHOOK STATUS PACKAGES CORDONED RUNTIME-REQUIRED-CORDON NODE-STATUS BOOTSTRAPPED");
        assert_eq!(status[2..], ["gpu-1 base erroring 1/2 false false erroring false"]);

        let wide = drawn(|screen| draw_status(screen, &rows(), true));
        assert!(wide[0].starts_with("NODE SKYHOOK PACKAGE VERSION STAGE STATE RESTARTS IMAGE CORDONED"));
        assert_eq!(wide[2], "gpu-1 base driver 2.0.0 apply erroring 4 images/driver false false erroring false");
    }

    #[test]
    fn the_json_has_nodewrights_fields() {
        let mut found = json!(rows()[0]);
        let tuning = json!({
            "name": "tuning", "version": "1.0.0", "stage": "config", "state": "complete", "restarts": 0,
            "image": "images/tuning",
        });
        assert_eq!(found["packages"].take()[1], tuning);
        let expected = json!({
            "nodeName": "gpu-1", "skyhookName": "base", "status": "erroring", "packagesComplete": 1,
            "packagesTotal": 2, "cordoned": false, "runtimeRequiredCordon": false, "nodeStatus": "erroring",
            "bootstrapped": "false", "packages": null,
        });
        assert_eq!(found, expected);
    }
}
