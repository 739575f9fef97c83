//! Watches nodes, pods and incidents, and merges their changes into one timeline.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ObjectList, WatchEvent, WatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;

use super::changes::Subject;
use super::{Entry, Event, Timeline};
use crate::Kind;

pub struct Recorder {
    client: Client,
    start: Instant,
    tracks: Vec<Track>,
}

/// The record of one kind.
struct Track {
    seen: Arc<Mutex<Seen>>,
    list: Box<dyn Fn() -> BoxFuture<'static, Result<Listing>> + Send + Sync>,
    watch: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Seen {
    entries: Vec<Entry>,
    /// The revision of each object that exists, by UID.
    objects: BTreeMap<String, u64>,
    revision: u64,
    /// Why changes were missed. A timeline with a gap could hide a broken promise, so it is never served.
    gap: Option<String>,
}

/// What existed of one kind at one revision.
struct Listing {
    revision: u64,
    newest: u64,
    uids: BTreeSet<String>,
}

/// A moment in the API server's history.
pub struct Mark(Vec<Listing>);

impl Recorder {
    /// Must be called before there are nodes or pods.
    pub async fn start(client: Client) -> Result<Self> {
        let start = Instant::now();
        let tracks = vec![
            Track::start(Api::<Node>::all(client.clone()), start).await?,
            Track::start(Api::<Pod>::all(client.clone()), start).await?,
        ];
        Ok(Self { client, start, tracks })
    }

    /// Must be called once their CRD is served, and before there are any.
    pub async fn follow_incidents(&mut self) -> Result<()> {
        self.tracks.push(Track::start(Kind::INCIDENT.api(self.client.clone()), self.start).await?);
        Ok(())
    }

    pub fn stop(&mut self) {
        for track in &self.tracks {
            track.watch.abort();
            track.seen.lock().unwrap().gap = Some("it is no longer recorded".to_owned());
        }
    }

    /// What has arrived. The watches are independent, so its last moments may be incomplete.
    pub fn so_far(&self) -> Timeline {
        let mut entries: Vec<_> = self.tracks.iter().flat_map(|t| t.seen.lock().unwrap().entries.clone()).collect();
        entries.sort_by_key(|entry| entry.revision);
        Timeline { revision: entries.last().map_or(0, |entry| entry.revision), entries }
    }

    pub async fn mark(&self) -> Result<Mark> {
        Ok(Mark(futures::future::try_join_all(self.tracks.iter().map(|track| (track.list)())).await?))
    }

    /// The timeline up to `mark`, once every watch has got that far.
    pub fn up_to(&self, Mark(listings): &Mark) -> Result<Option<Timeline>> {
        for (track, listing) in self.tracks.iter().zip(listings) {
            let seen = track.seen.lock().unwrap();
            if let Some(gap) = &seen.gap {
                bail!("the timeline has a gap: {gap}");
            }
            let awaits_deletion = |(uid, at): (&String, &u64)| *at <= listing.revision && !listing.uids.contains(uid);
            if seen.revision < listing.newest || seen.objects.iter().any(awaits_deletion) {
                return Ok(None);
            }
        }
        let revision = listings.iter().map(|listing| listing.revision).min().unwrap_or_default();
        Ok(Some(Timeline { revision, ..self.so_far().filter(|entry| entry.revision <= revision) }))
    }
}

impl Track {
    async fn start<K>(api: Api<K>, start: Instant) -> Result<Self>
    where
        K: Subject + Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let seen = Arc::new(Mutex::new(Seen::default()));
        let list = {
            let api = api.clone();
            move || -> BoxFuture<'static, _> {
                let api = api.clone();
                Box::pin(async move { Listing::of(api.list_metadata(&Default::default()).await?) })
            }
        };
        let from = list().await?.revision;
        let watch = tokio::spawn({
            let seen = seen.clone();
            async move {
                let Err(error) = follow(api, from, start, &seen).await;
                seen.lock().unwrap().gap = Some(format!("{error:#}"));
            }
        });
        Ok(Self { seen, list: Box::new(list), watch: AbortOnDropHandle::new(watch) })
    }
}

impl Listing {
    fn of<K: Resource + Clone>(list: ObjectList<PartialObjectMeta<K>>) -> Result<Self> {
        let revisions = list.iter().map(|object| revision(object.metadata.resource_version.as_deref()));
        Ok(Self {
            revision: revision(list.metadata.resource_version.as_deref())?,
            newest: revisions.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or_default(),
            uids: list.iter().filter_map(|object| object.metadata.uid.clone()).collect(),
        })
    }
}

/// Records every change after revision `from`. It is not kube's `watcher`, which relists and so skips changes.
async fn follow<K>(api: Api<K>, mut from: u64, start: Instant, seen: &Mutex<Seen>) -> Result<std::convert::Infallible>
where
    K: Subject + Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut latest = BTreeMap::<String, K>::new();
    loop {
        let Ok(changes) = api.watch(&WatchParams::default(), &from.to_string()).await else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let mut changes = changes.boxed();
        while let Some(Ok(change)) = changes.next().await {
            let (object, deleted) = match change {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Bookmark(bookmark) => {
                    from = revision(Some(&bookmark.metadata.resource_version))?;
                    continue;
                }
                WatchEvent::Error(status) => bail!("the watch cannot continue: {}", status.message),
            };
            from = revision(object.resource_version().as_deref())?;
            let uid = object.uid().unwrap_or_default();
            let before = latest.remove(&uid);
            let mut events = object.events(before.as_ref());
            events.extend(object.deletion().filter(|_| deleted));

            let mut seen = seen.lock().unwrap();
            seen.entries.extend(events.iter().filter_map(|event| entry(&object, event, from, start.elapsed())));
            seen.revision = from;
            if deleted {
                seen.objects.remove(&uid);
            } else {
                seen.objects.insert(uid.clone(), from);
                latest.insert(uid, object);
            }
        }
    }
}

fn entry(object: &(impl Subject + Resource), event: &Event<&str>, revision: u64, elapsed: Duration) -> Option<Entry> {
    Some(Entry {
        revision,
        elapsed,
        node: object.node()?.to_owned(),
        work_pod: object.work_pod().map(str::to_owned),
        labels: Arc::new(object.work_pod().map(|_| object.labels().clone()).unwrap_or_default()),
        message: object.message().to_owned(),
        event: event.map(|text| text.to_string()),
    })
}

fn revision(version: Option<&str>) -> Result<u64> {
    version.and_then(|version| version.parse().ok()).context("a resourceVersion is not a number")
}
