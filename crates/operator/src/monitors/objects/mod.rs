//! Watches one kind for the policies that look at it. Only findings are kept, never objects.

mod kinds;
mod policy;
mod slurm;

use std::collections::BTreeSet;
use std::time::Duration;

use haulout_api::fleet_policy::WatchedResource;
use haulout_health::{Entity, MonitorStatus};
use kube::api::{DynamicObject, TypeMeta};
use kube::runtime::watcher::Config;
use kube::{Client, ResourceExt};
use serde_json::json;

use self::kinds::Kinds;
pub use self::policy::Policy;
pub use self::slurm::Slurm;
use crate::monitors::board::{BoardWriter, Finding, SourceReport};
use crate::monitors::follow::{Follower, Seen, pause};

/// Between two lists, for expressions whose answer can change while their object does not.
const AGAIN: Duration = Duration::from_mins(5);
/// For one policy.
const MAX_FINDINGS: usize = 10_000;

pub enum Inspector {
    Policy(Box<Policy>),
    Slurm(Slurm),
}

struct Post {
    place: BoardWriter,
    inspector: Inspector,
    /// The findings that the list under way has yet to come to.
    unlisted: BTreeSet<String>,
    /// A finding was dropped, so until a whole list fits, its absence means nothing.
    has_overflowed: bool,
}

pub async fn run(client: Client, resource: WatchedResource, inspectors: Vec<(BoardWriter, Inspector)>) {
    let post = |(place, inspector)| Post { place, inspector, unlisted: BTreeSet::new(), has_overflowed: false };
    let mut posts: Vec<_> = inspectors.into_iter().map(post).collect();
    let blind =
        |posts: &[Post], why: &str| posts.iter().for_each(|post| post.place.set_status(MonitorStatus::blind(why, [])));
    let (mut kinds, mut failures) = (Kinds::new(client), 0);
    let (api, kind) = loop {
        match kinds.api(&resource).await {
            Ok(found) => break found,
            Err(why) => blind(&posts, &why),
        }
        failures += 1;
        tokio::time::sleep(pause(failures)).await;
    };

    let (label_selector, field_selector) = (resource.label_selector, resource.field_selector);
    let mut objects = Follower::new(api, kind, Config { label_selector, field_selector, ..Config::default() });
    let types = TypeMeta { api_version: resource.api_version, kind: resource.kind };
    loop {
        match objects.next().await {
            Seen::ListBegins => posts.iter_mut().for_each(Post::begin_list),
            Seen::Present(mut object) => {
                let entity = Entity::new(format!("{}/{}", types.api_version, types.kind), subject(&object));
                // A list's items come without their kind.
                (object.types, object.metadata.managed_fields) = (Some(types.clone()), None);
                let object = json!(object);
                for post in &mut posts {
                    let finding = match &post.inspector {
                        Inspector::Policy(policy) => policy.inspect(&object, &entity, &mut kinds).await,
                        Inspector::Slurm(slurm) => slurm.inspect(&object, &entity),
                    };
                    if post.put(entity.entity_value.clone(), finding) {
                        objects.list_again_in(AGAIN);
                    }
                    // A page of objects is ready all at once, and would keep the thread.
                    tokio::task::yield_now().await;
                }
            }
            Seen::Gone(object) => posts.iter_mut().for_each(|post| _ = post.put(subject(&object), None)),
            Seen::ListEnds => {
                posts.iter_mut().for_each(Post::end_list);
                if posts.iter().any(Post::needs_lists) {
                    objects.list_again_in(AGAIN);
                }
            }
            Seen::Trouble(why) => blind(&posts, &why),
        }
    }
}

fn subject(object: &DynamicObject) -> String {
    object.namespace().map_or_else(|| object.name_any(), |namespace| format!("{namespace}/{}", object.name_any()))
}

impl Post {
    fn begin_list(&mut self) {
        self.has_overflowed = false;
        self.place.update(|report| {
            self.unlisted = report.findings.keys().cloned().collect();
            false
        });
    }

    /// Returns whether this is the first finding that did not fit.
    fn put(&mut self, subject: String, finding: Option<Finding>) -> bool {
        self.unlisted.remove(&subject);
        let had_overflowed = self.has_overflowed;
        self.place.update(|report| match finding {
            None => report.findings.remove(&subject).is_some(),
            Some(_) if report.findings.len() >= MAX_FINDINGS && !report.findings.contains_key(&subject) => {
                self.has_overflowed = true;
                let why = format!("over {MAX_FINDINGS} objects match or fail; narrow the selectors or the expression");
                report.set_status(MonitorStatus::blind(&why, []))
            }
            Some(finding) => report.findings.insert(subject, finding.clone()) != Some(finding),
        });
        self.has_overflowed && !had_overflowed
    }

    fn end_list(&mut self) {
        let gone = std::mem::take(&mut self.unlisted);
        self.place.update(|report: &mut SourceReport| {
            report.findings.retain(|subject, _| !gone.contains(subject));
            !self.has_overflowed && report.set_status(MonitorStatus::WATCHING) || !gone.is_empty()
        });
    }

    fn needs_lists(&self) -> bool {
        self.has_overflowed || matches!(&self.inspector, Inspector::Policy(policy) if policy.is_volatile())
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::watch;

    use super::*;
    use crate::monitors::board::{Board, Source};

    #[test]
    fn too_many_findings_blind_a_policy_until_a_whole_list_fits() {
        let pools = [("a".to_owned(), [(Source::Slurm, SourceReport::default())].into())].into();
        let board = watch::Sender::new(Board { pools, ..Board::default() });
        let place = BoardWriter { board: board.clone(), pool: "a".into(), source: Source::Slurm };
        let inspector = Inspector::Slurm(Slurm::new(&Default::default()).unwrap());
        let mut post = Post { place, inspector, unlisted: BTreeSet::new(), has_overflowed: false };
        let mut list = |count: usize| {
            post.begin_list();
            (0..count).for_each(|n| _ = post.put(n.to_string(), Some(Finding::Settling)));
            post.end_list();
            let board = board.borrow();
            let report = &board.pools["a"][&Source::Slurm];
            (report.findings.len(), report.can_see(), post.needs_lists())
        };
        assert_eq!(list(MAX_FINDINGS + 1), (MAX_FINDINGS, false, true));
        assert_eq!(list(2), (2, true, false));
    }
}
