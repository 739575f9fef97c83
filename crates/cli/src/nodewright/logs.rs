//! `package logs`. What a package prints is other people's text, so it is cleaned wherever it goes.

use std::cell::RefCell;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt, stream};
use haulout_k8s::keys;
use haulout_planner::{Group, Stage, parse_version};
use k8s_openapi::api::core::v1::{ContainerState, Pod};
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};

use super::nodes::Pattern;
use super::rework::any_stage;
use super::{Named, Session, object_name, say, warn};
use crate::connection::refusal;
use crate::output::print;
use crate::screen::{clean, counted};

/// A longer line is broken here.
const LINE_LIMIT: u64 = 64 * 1024;
const FOLLOW_LIMIT: usize = 50;
const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Options {
    #[arg(value_parser = object_name)]
    package: String,
    #[command(flatten)]
    named: Named,
    /// Only this node, or those that this regular expression matches
    #[arg(long, value_parser = Pattern::parse)]
    node: Option<Pattern>,
    /// Only this stage and its check, such as apply, config, interrupt or post-interrupt
    #[arg(long, value_parser = any_stage)]
    stage: Option<Stage>,
    /// Go on until the pods end
    #[arg(short, long)]
    follow: bool,
    /// Only so many of each container's last lines. -1 is all
    #[arg(long, default_value_t = -1, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    tail: i64,
}

fn node_of(pod: &Pod) -> &str {
    haulout_k8s::pod::node_of(pod).unwrap_or_default()
}

/// In the order in which they run.
fn containers(pod: &Pod) -> impl Iterator<Item = &str> {
    let all = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    all.map(|container| container.name.as_str())
}

fn state<'p>(pod: &'p Pod, container: &str) -> Option<&'p ContainerState> {
    let status = pod.status.as_ref()?;
    let mut all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    all.find(|it| it.name == container)?.state.as_ref()
}

fn has_started(pod: &Pod, container: &str) -> bool {
    state(pod, container).is_some_and(|state| state.running.is_some() || state.terminated.is_some())
}

fn is_live(pod: &Pod) -> bool {
    !matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

fn heading(pod: &Pod, container: &str) -> String {
    let state = match state(pod, container) {
        Some(ContainerState { terminated: Some(end), .. }) if end.exit_code == 0 => "Completed".to_owned(),
        Some(ContainerState { terminated: Some(end), .. }) => format!("Exit: {}", end.exit_code),
        Some(ContainerState { running: Some(_), .. }) => "Running".to_owned(),
        state => state.and_then(|it| it.waiting.as_ref()?.reason.clone()).unwrap_or_else(|| "Waiting".to_owned()),
    };
    format!("==> Pod: {}, Container: {container} [{state}], Node: {} <==", pod.name_any(), node_of(pod))
}

/// Without escapes, but with its tabs. Each state of a progress bar gets a line.
fn readable(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']).replace('\r', "\n");
    let cells = line.split('\t').map(|cell| clean(&anstream::adapter::strip_str(cell).to_string()));
    cells.collect::<Vec<_>>().join("\t") + "\n"
}

impl Options {
    /// The label is `<package>-<version>`, and another package's name may begin with this one's.
    fn is_of_package(&self, pod: &Pod) -> bool {
        let labels = Group::ALL.map(|group| pod.labels().get(&keys::prefixed(group, "package")));
        let mut versions = labels.into_iter().filter_map(|label| label?.strip_prefix(&self.package)?.strip_prefix('-'));
        versions.any(|version| parse_version(version).is_some()) || containers(pod).any(|name| name == self.copier())
    }

    fn copier(&self) -> String {
        format!("{}-init", self.package)
    }

    /// The container that copies the package matters only if nothing has run after it.
    fn chosen<'p>(&self, pod: &'p Pod) -> Vec<&'p str> {
        let wanted = containers(pod).filter(|name| match self.stage {
            Some(Stage::Interrupt | Stage::UninstallInterrupt) => *name == "interrupt",
            Some(stage) => name.trim_end_matches("check") == format!("{}-{stage}", self.package),
            None => *name != self.copier(),
        });
        let mut chosen: Vec<_> = wanted.filter(|name| self.follow && is_live(pod) || has_started(pod, name)).collect();
        if chosen.is_empty() && self.stage.is_none() {
            chosen.extend(containers(pod).next());
        }
        chosen
    }

    pub async fn run(self, session: &Session) -> Result<()> {
        let (name, namespace) = (&self.named.rollout, session.operator().await?.namespace);
        let api = Api::<Pod>::namespaced(session.client.clone(), &namespace);
        let mut pods = Vec::new();
        for group in Group::ALL {
            let params = ListParams::default().labels(&format!("{}={name}", keys::prefixed(group, "name")));
            let listed = api.list(&params).await.map_err(refusal);
            pods.extend(listed.with_context(|| format!("cannot list the pods in {namespace}"))?.items);
        }
        let nodes = self.node.as_ref().map(|pattern| pattern.select(&pods.iter().map(node_of).collect()));
        let is_placed = |pod: &Pod| nodes.as_ref().is_none_or(|nodes| nodes.contains(&node_of(pod)));
        let is_wanted = |pod: &&Pod| is_placed(pod) && self.is_of_package(pod) && !self.chosen(pod).is_empty();
        let mut pods: Vec<_> = pods.iter().filter(is_wanted).collect();
        if pods.is_empty() {
            return say(&format!("No pods matched in {namespace}. Old ones are deleted, but each host keeps its logs"));
        }
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.creation_timestamp()));

        let (live, still): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| self.follow && is_live(pod));
        ensure!(live.len() <= FOLLOW_LIMIT, "at most {FOLLOW_LIMIT} pods can be followed at once; pass --node");
        let reader = Reader { options: &self, api, heading: RefCell::default() };
        let one_by_one = stream::iter(still).then(|pod| reader.copy_pod(pod));
        let together = stream::iter(live).map(|pod| reader.copy_pod(pod)).buffer_unordered(FOLLOW_LIMIT);
        let (mut outcomes, mut failed) = (pin!(one_by_one.chain(together)), 0);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    warn(&format!("{error:#}"));
                    failed += 1;
                }
            }
        }
        ensure!(failed == 0, "the logs of {} could not be read", counted(failed, "pod"));
        Ok(())
    }
}

/// Its methods return false once nobody reads standard output.
struct Reader<'a> {
    options: &'a Options,
    api: Api<Pod>,
    /// That of the latest line, since followed pods take turns.
    heading: RefCell<String>,
}

impl Reader<'_> {
    fn write(&self, heading: &str, text: &str) -> Result<bool> {
        let is_new = self.heading.replace(heading.to_owned()) != heading;
        Ok((!is_new || print(&readable(heading.as_bytes()))?) && print(text)?)
    }

    async fn copy_pod(&self, listed: &Pod) -> Result<bool> {
        let (name, mut pod) = (listed.name_any(), listed.clone());
        for container in self.options.chosen(listed) {
            while self.options.follow && is_live(&pod) && !has_started(&pod, container) {
                tokio::time::sleep(POLL).await;
                let Some(latest) = self.api.get_opt(&name).await.map_err(refusal)? else { return Ok(true) };
                pod = latest;
            }
            let copied = self.copy(&pod, container).await;
            if !copied.with_context(|| format!("cannot read the log of {container} in {name}"))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn copy(&self, pod: &Pod, container: &str) -> Result<bool> {
        let (heading, &Options { follow, tail, .. }) = (heading(pod, container), self.options);
        if !has_started(pod, container) {
            let cause = state(pod, container).and_then(|state| state.waiting.as_ref()?.message.as_deref());
            return self.write(&heading, &readable(cause.unwrap_or("It has not started").as_bytes()));
        }
        let (container, tail_lines) = (Some(container.to_owned()), (tail >= 0).then_some(tail));
        let params = LogParams { container, follow, tail_lines, ..LogParams::default() };
        let (name, mut line, mut is_read) = (pod.name_any(), Vec::new(), self.write(&heading, "")?);
        let mut log = pin!(self.api.log_stream(&name, &params).await.map_err(refusal)?);
        while is_read && log.as_mut().take(LINE_LIMIT).read_until(b'\n', &mut line).await? > 0 {
            is_read = self.write(&heading, &readable(&line))?;
            line.clear();
        }
        Ok(is_read)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn options(package: &str, stage: Option<Stage>, follow: bool) -> Options {
        let named = Named { rollout: "base".to_owned() };
        Options { package: package.to_owned(), named, node: None, stage, follow, tail: -1 }
    }

    /// A running pod of `gpu-mode`, of whose containers the first `started` have started.
    fn pod(names: &[&str], started: usize) -> Pod {
        let containers: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        let statuses: Vec<_> =
            names.iter().take(started).map(|name| json!({"name": name, "state": {"running": {}}})).collect();
        let metadata = json!({"labels": {"skyhook.nvidia.com/package": "gpu-mode-v1.2"}});
        let status = json!({"phase": "Running", "containerStatuses": statuses});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": containers}, "status": status}))
            .unwrap()
    }

    #[test]
    fn the_containers_shown_are_those_of_the_stage_that_have_something_to_say() {
        let names = ["gpu-mode-init", "gpu-mode-apply", "gpu-mode-applycheck", "gpu-mode-config"];
        let (copying, checking, interrupting) = (pod(&names, 1), pod(&names, 3), pod(&["interrupt"], 1));
        let chosen = |stage, follow, pod| options("gpu-mode", stage, follow).chosen(pod);
        assert_eq!(chosen(None, false, &copying), names[..1]);
        assert_eq!(chosen(None, false, &checking), names[1..3]);
        assert_eq!(chosen(Some(Stage::Apply), false, &checking), names[1..3]);
        assert_eq!(chosen(Some(Stage::Config), true, &checking), names[3..]);
        assert!(chosen(Some(Stage::Config), false, &checking).is_empty());
        assert_eq!(chosen(Some(Stage::Interrupt), false, &interrupting), ["interrupt"]);
        assert!(options("gpu-mode", None, false).is_of_package(&interrupting));
        assert!(!options("gpu", None, false).is_of_package(&interrupting));
    }

    #[test]
    fn a_log_line_cannot_steer_the_terminal() {
        assert_eq!(readable(b"\x1b[31mred\x1b[0m\t\x1b]0;title\x07done\r\n"), "red\tdone\n");
        assert_eq!(readable(b"10%\r20%\xff"), "10%\n20%\u{fffd}\n");
        let cleaned = readable("\u{9b}2J\u{202e}\x08\x0c\x1b".as_bytes());
        assert!(cleaned.trim_end().chars().all(|c| !c.is_control() && c != '\u{202e}'), "{cleaned:?}");
    }
}
