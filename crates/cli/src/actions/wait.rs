//! Following `RebootNode`s to their ends.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail};
use futures::StreamExt;
use haulout_api::RebootNode;
use haulout_k8s::request::RequestObject;
use haulout_k8s::watch::guarded;
use haulout_planner::{External, Reason, RequestId, RequestKind, RequestProgress, Working};
use jiff::SignedDuration;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};

use super::step::{complain, say, tell};
use crate::output::Output;
use crate::screen::{DIM, duration, some_of, span};

struct Waiter {
    /// By name, with what each last showed.
    pending: BTreeMap<String, Option<RequestProgress>>,
    has_failed: bool,
    output: Output,
}

/// Whether every one of them succeeded.
pub async fn for_reboots(
    client: &Client,
    names: impl Iterator<Item = &str>,
    limit: Option<SignedDuration>,
    output: Output,
) -> Result<bool> {
    let mut waiter = Waiter { pending: names.map(|name| (name.to_owned(), None)).collect(), has_failed: false, output };
    let limit = limit.unwrap_or(SignedDuration::MAX);
    if tokio::time::timeout(limit.unsigned_abs(), waiter.follow(client)).await.is_err() {
        let (limit, names) = (duration(limit), some_of(waiter.pending.keys(), 5));
        bail!("after {limit}, these go on: {names}; `kubectl delete rebootnode NAME` withdraws one");
    }
    Ok(!waiter.has_failed)
}

impl Waiter {
    /// It outlasts an API server that goes away, as one does whose own node is rebooted.
    async fn follow(&mut self, client: &Client) {
        let mut events = guarded(Api::<RebootNode>::all(client.clone()), watcher::Config::default());
        let (mut unlisted, mut is_lost) = (BTreeSet::new(), false);
        while !self.pending.is_empty()
            && let Some(event) = events.next().await
        {
            let was_lost = std::mem::replace(&mut is_lost, event.is_err());
            match event {
                Ok(Event::Init) => unlisted = self.pending.keys().cloned().collect(),
                Ok(Event::Apply(request) | Event::InitApply(request)) => {
                    unlisted.remove(&request.name_any());
                    request.0.iter().for_each(|request| self.see(request));
                }
                Ok(Event::InitDone) => unlisted.iter().for_each(|name| self.fail(name, "it was deleted")),
                Ok(Event::Delete(request)) => self.fail(&request.name_any(), "it was deleted"),
                Err(_) if was_lost => {}
                Err(error) => tell(|screen| screen.warnings(&[format!("Still waiting, though blind: {error}")])),
            }
        }
    }

    fn see(&mut self, request: &RebootNode) {
        let (name, node, progress) = (request.name_any(), request.node_name(), request.to_request().progress);
        let Some(shown) = self.pending.get_mut(&name).filter(|shown| **shown != progress) else { return };
        shown.clone_from(&progress);
        let news = match progress {
            None | Some(RequestProgress::Resetting(..)) => return,
            Some(RequestProgress::Waiting(message)) => message,
            Some(RequestProgress::AwaitingActor) => {
                let claim = RequestId { kind: RequestKind::Reboot, name }.claim();
                Reason::External(External::AwaitingActor(claim)).to_string()
            }
            Some(RequestProgress::Issued(_)) => Reason::Working(Working::Rebooting).to_string(),
            Some(RequestProgress::Succeeded) => {
                self.pending.remove(&name);
                return say(self.output, |screen| screen.line(format!("node/{node} rebooted")));
            }
            Some(RequestProgress::TimedOut) => {
                return self.fail(&name, &format!("it timed out, and may yet take effect; see `haulout why {node}`"));
            }
            Some(RequestProgress::Failed(_, cause)) => {
                return self.fail(&name, &format!("{cause}; see `haulout why {node}`"));
            }
        };
        tell(|screen| screen.line(span(DIM, format!("node/{node}: {news}"))));
    }

    fn fail(&mut self, name: &str, cause: &str) {
        if self.pending.remove(name).is_some() {
            complain(&anyhow!("rebootnode/{name}: {cause}"));
            self.has_failed = true;
        }
    }
}
