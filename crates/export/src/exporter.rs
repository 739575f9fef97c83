//! Exports the entries of one kind of object. Each sink has its own queue, so a dead one holds up no other.

mod backlog;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use self::backlog::Backlog;
use crate::backoff::Backoff;
use crate::{Entry, Sinks};

/// The key of the mark on a closed object that every sink has.
pub const EXPORTED: &str = "haulout.dev/exported";
pub const PAGE_SIZE: u32 = 200;

/// Starts a watch, given the kind's plural, that carries on after errors. It is passed in, so that this crate builds
/// without the planner.
pub type Watch =
    fn(Api<DynamicObject>, watcher::Config, String) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>>;

/// A kind whose objects are exported.
pub struct Source {
    pub resource: fn() -> ApiResource,
    /// The labels of the objects to watch.
    pub selector: Option<&'static str>,
    pub read: fn(&DynamicObject) -> serde_json::Result<History>,
    /// The metadata that marks an object as exported.
    pub mark: fn(&History) -> Value,
}

/// The entries that one object stands for.
pub struct History {
    pub name: String,
    pub uid: String,
    pub entries: Vec<Entry>,
    pub is_closed: bool,
    pub is_exported: bool,
}

impl Source {
    pub fn api(&self, client: &Client) -> Api<DynamicObject> {
        Api::all_with(client.clone(), &(self.resource)())
    }
}

/// Returns only if no sink takes our work.
pub async fn run(client: &Client, source: &Source, sinks: &Sinks, watch: Watch) {
    let names = sinks.names_for_work();
    if names.is_empty() {
        return;
    }
    let exporter = Exporter {
        source,
        resource: (source.resource)(),
        api: source.api(client),
        sinks,
        wakers: names.iter().map(|_| Notify::new()).collect(),
        backlog: Backlog::new(names.len()).into(),
        names,
    };
    tokio::join!(exporter.follow(watch), join_all((0..exporter.names.len()).map(|sink| exporter.serve(sink))));
}

struct Exporter<'a> {
    source: &'a Source,
    resource: ApiResource,
    api: Api<DynamicObject>,
    sinks: &'a Sinks,
    names: Vec<&'static str>,
    wakers: Vec<Notify>,
    backlog: Mutex<Backlog>,
}

impl Exporter<'_> {
    async fn follow(&self, watch: Watch) {
        let mut config = watcher::Config::default().page_size(PAGE_SIZE);
        config.label_selector = self.source.selector.map(str::to_owned);
        let mut events = watch(self.api.clone(), config, self.resource.plural.clone());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(object) | Event::InitApply(object)) => match self.unexported(&object) {
                    Some(history) => self.backlog.lock().observe(&history),
                    None => self.backlog.lock().forget(&object.name_any()),
                },
                Ok(Event::Delete(object)) => self.backlog.lock().forget(&object.name_any()),
                Ok(Event::Init) => self.backlog.lock().start_listing(),
                Ok(Event::InitDone) => self.backlog.lock().end_listing(),
                Err(error) => tracing::warn!(%error, "cannot watch {} to export them", self.resource.plural),
            }
            self.wakers.iter().for_each(Notify::notify_one);
        }
    }

    async fn serve(&self, sink: usize) {
        let mut backoff = Backoff::default();
        loop {
            let next = self.backlog.lock().next(sink);
            let Some(name) = next else {
                self.wakers[sink].notified().await;
                continue;
            };
            match self.deliver(sink, &name).await {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => {
                    let (kind, error) = (&self.resource.kind, format!("{error:#}"));
                    tracing::warn!(kind, name, error, "will export again in {:?}", backoff.delay);
                    self.backlog.lock().enqueue(sink, &name);
                    backoff.wait().await;
                }
            }
        }
    }

    /// Reads the object afresh, so that a dead sink's backlog is only a list of names.
    async fn deliver(&self, sink: usize, name: &str) -> Result<()> {
        let object = self.api.get_opt(name).await.context("cannot read it")?;
        let Some(history) = object.and_then(|object| self.unexported(&object)) else { return Ok(()) };
        let unsent: Vec<_> = self.backlog.lock().unsent(sink, &history).cloned().collect();
        self.sinks.send(self.names[sink], &unsent).await?;
        let is_everywhere = self.backlog.lock().record_sent(sink, &history);
        if is_everywhere && history.is_closed {
            let mut metadata = (self.source.mark)(&history);
            // The UID keeps the mark off a later object of the same name.
            metadata["uid"] = json!(history.uid);
            let mark = Patch::Merge(json!({"metadata": metadata}));
            self.api.patch(name, &PatchParams::default(), &mark).await.context("cannot mark it as exported")?;
        }
        Ok(())
    }

    fn unexported(&self, object: &DynamicObject) -> Option<History> {
        let kind = &self.resource.kind;
        let warn = |error: &_| tracing::warn!(kind, name = object.name_any(), %error, "cannot read it to export it");
        (self.source.read)(object).inspect_err(warn).ok().filter(|history| !history.is_exported)
    }
}
