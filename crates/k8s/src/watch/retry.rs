//! How a watch carries on after an error.

use std::future::ready;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use http::StatusCode;
use kube::api::{ApiResource, DynamicObject};
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

/// A watch that carries on after an error, and after an object that cannot be read.
pub fn guarded<K>(
    api: Api<K>,
    config: watcher::Config,
) -> BoxStream<'static, watcher::Result<Event<DeserializeGuard<K>>>>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
{
    let (resource, namespace) = (ApiResource::erase::<K>(&()), api.namespace().map(str::to_owned));
    let api = match namespace {
        Some(namespace) => Api::namespaced_with(api.into_client(), &namespace, &resource),
        None => Api::all_with(api.into_client(), &resource),
    };
    let parse = |object: DynamicObject| {
        let parsed = serde_json::to_value(&object).and_then(K::deserialize);
        DeserializeGuard(parsed.map_err(|error| InvalidObject { error: error.to_string(), metadata: object.metadata }))
    };
    let events = untyped(api, config, resource.plural).map_ok(move |event| match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(parse(object)),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(parse(object)),
        Event::Delete(object) => Event::Delete(parse(object)),
    });
    events.boxed()
}

/// A watcher is a lot of code, so every kind shares this one.
pub fn untyped(
    api: Api<DynamicObject>,
    config: watcher::Config,
    watched: String,
) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
    watcher(api, config).retrying(watched)
}

pub trait Retrying<T: Send + 'static>: Stream<Item = watcher::Result<T>> + Send + Sized + 'static {
    /// Backs off after each error, and passes on those that a person may have to fix.
    ///
    /// Boxed, because a watch holds whole objects: a few inline make a future that can overflow a thread's stack.
    fn retrying(self, watched: String) -> BoxStream<'static, watcher::Result<T>> {
        let events = self.default_backoff().filter(move |event| {
            let has_expired = event.as_ref().is_err_and(is_expiry);
            if has_expired {
                tracing::info!("the watch on {watched} has expired, so it lists again");
            }
            ready(!has_expired)
        });
        events.boxed()
    }
}

impl<T: Send + 'static, S: Stream<Item = watcher::Result<T>> + Send + 'static> Retrying<T> for S {}

/// The API server no longer has the history that the watch would resume from, as after every restart.
fn is_expiry(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::WatchError(status) if status.code == StatusCode::GONE)
}

#[cfg(test)]
mod tests {
    use futures::stream;
    use kube::core::Status;

    use super::*;

    #[tokio::test]
    async fn an_expiry_is_no_failure_but_a_refusal_is() {
        let error = |code| Err(watcher::Error::WatchError(Box::new(Status { code, ..Status::default() })));
        let events = stream::iter([Ok(1), error(410), Ok(2), error(403), Ok(3)]).retrying("nodes".into());
        assert_eq!(events.map(Result::ok).collect::<Vec<_>>().await, [Some(1), Some(2), None, Some(3)]);
    }
}
