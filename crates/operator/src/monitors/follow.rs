//! A watch that says when it cannot see, and when it can again. It keeps no object.

use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use haulout_k8s::watch::Retrying;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

/// Small pages keep the peak of memory low during a list.
const PAGE_SIZE: u32 = 200;
/// After trouble, a list counts only once its watch has held for this long. The right to list is not that to watch.
const PROBATION: Duration = Duration::from_secs(1);

pub enum Seen<K> {
    ListBegins,
    Present(K),
    Gone(K),
    /// Whatever was not present since the list began is gone.
    ListEnds,
    /// Nothing is known until the next list ends.
    Trouble(String),
}

pub struct Follower<K: Resource> {
    api: Api<K>,
    kind: K::DynamicType,
    config: Config,
    events: Option<BoxStream<'static, watcher::Result<Event<K>>>>,
    failures: u32,
    probation_ends: Option<Instant>,
    relist_at: Option<Instant>,
}

impl<K> Follower<K>
where
    K: Resource<DynamicType: Send> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    pub fn new(api: Api<K>, kind: K::DynamicType, config: Config) -> Self {
        let config = config.page_size(PAGE_SIZE);
        Self { api, kind, config, events: None, failures: 0, probation_ends: None, relist_at: None }
    }

    pub fn list_again_in(&mut self, delay: Duration) {
        self.relist_at = Some(Instant::now() + delay);
    }

    pub async fn next(&mut self) -> Seen<K> {
        loop {
            if self.events.is_none() {
                sleep(pause(self.failures)).await;
            }
            let events = self.events.get_or_insert_with(|| {
                watcher::watcher(self.api.clone(), self.config.clone()).retrying(K::plural(&self.kind).into_owned())
            });
            let event = tokio::select! {
                Some(event) = events.next() => event,
                () = sleep_until_some(self.probation_ends) => {
                    (self.failures, self.probation_ends) = (0, None);
                    return Seen::ListEnds;
                }
                () = sleep_until_some(self.relist_at) => {
                    (self.events, self.relist_at) = (None, None);
                    continue;
                }
            };
            match event {
                Ok(Event::Init) => {
                    (self.probation_ends, self.relist_at) = (None, None);
                    return Seen::ListBegins;
                }
                Ok(Event::Apply(object) | Event::InitApply(object)) => return Seen::Present(object),
                Ok(Event::Delete(object)) => return Seen::Gone(object),
                Ok(Event::InitDone) if self.failures == 0 => return Seen::ListEnds,
                Ok(Event::InitDone) => self.probation_ends = Some(Instant::now() + PROBATION),
                // The watcher resumes or lists again by itself, and fails in another way if it cannot.
                Err(watcher::Error::WatchFailed(_)) => {}
                Err(error) => {
                    (self.events, self.probation_ends, self.failures) = (None, None, self.failures + 1);
                    return Seen::Trouble(self.explain(&error));
                }
            }
        }
    }

    pub fn into_stream(self) -> BoxStream<'static, Seen<K>> {
        stream::unfold(self, |mut follower| async move { Some((follower.next().await, follower)) }).boxed()
    }

    fn explain(&self, error: &watcher::Error) -> String {
        let (group, plural) = (K::group(&self.kind), K::plural(&self.kind));
        match error {
            watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error) => {
                explain(&group, &plural, error)
            }
            other => format!("cannot watch {plural}: {other}"),
        }
    }
}

pub fn explain(group: &str, plural: &str, error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 => format!(
            "the operator may not read {plural}; add {{apiGroups: [{group:?}], resources: [{plural}], \
             verbs: [get, list, watch]}} to the chart's operator.extraRules"
        ),
        kube::Error::Api(status) if status.code == 404 => format!("{plural} are no longer served; install their CRD"),
        kube::Error::Api(status) => format!("cannot read {plural}: {}", status.message),
        other => format!("cannot read {plural}: {other}"),
    }
}

/// Before the next try: nothing at first, then from half a second up to 32.
pub fn pause(failures: u32) -> Duration {
    if failures == 0 { Duration::ZERO } else { Duration::from_millis(250) * (1 << failures.min(7)) }
}

pub async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
