//! How a watch carries on after an error.

use std::future::ready;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use http::StatusCode;
use kube::api::{ApiResource, DynamicObject};
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use kube::runtime::utils::Backoff;
use kube::runtime::watcher;
use kube::runtime::watcher::{DefaultBackoff, Event};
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

/// What a watch of many objects yields, or a watch of one.
pub trait Item: Send + 'static {
    /// Whether it shows that the API server has answered.
    fn is_answer(&self) -> bool {
        true
    }
}

impl<K: Send + 'static> Item for Option<K> {}

/// kube's own back-off takes `Init` for a success, and so tries a list that keeps failing every second.
impl<K: Send + 'static> Item for Event<K> {
    fn is_answer(&self) -> bool {
        !matches!(self, Self::Init)
    }
}

pub trait Retrying<T: Item>: Stream<Item = watcher::Result<T>> + Send + Sized + 'static {
    /// Backs off after each error, and passes on those that a person may have to fix.
    ///
    /// Boxed, because a watch holds whole objects: a few inline make a future that can overflow a thread's stack.
    fn retrying(self, watched: String) -> BoxStream<'static, watcher::Result<T>> {
        let mut backoff = DefaultBackoff::default();
        let events = self.flat_map(move |event| {
            let pause = pause_after(&event, &mut backoff);
            let has_expired = event.as_ref().is_err_and(is_expiry);
            if has_expired {
                tracing::info!("the watch on {watched} has expired, so it lists again");
            }
            let pause = stream::iter(pause).then(tokio::time::sleep).filter_map(|()| ready(None));
            stream::iter((!has_expired).then_some(event)).chain(pause)
        });
        events.boxed()
    }
}

impl<T: Item, S: Stream<Item = watcher::Result<T>> + Send + 'static> Retrying<T> for S {}

fn pause_after(event: &watcher::Result<impl Item>, backoff: &mut DefaultBackoff) -> Option<Duration> {
    // An expiry ends an outage of the API server, and the long pauses of that must not delay the list.
    if event.as_ref().map_or_else(is_expiry, Item::is_answer) {
        backoff.reset();
    }
    event.is_err().then(|| backoff.next())?
}

/// The API server no longer has the history that the watch would resume from, as after every restart.
fn is_expiry(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::WatchError(status) if status.code == StatusCode::GONE)
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn error(code: u16) -> watcher::Result<Event<u8>> {
        Err(watcher::Error::WatchError(Box::new(Status { code, ..Status::default() })))
    }

    #[tokio::test]
    async fn an_expiry_is_no_failure_but_a_refusal_is() {
        let events = stream::iter([error(410), Ok(Event::Apply(1)), error(403), Ok(Event::Apply(2))]);
        let passed: Vec<_> = events.retrying("nodes".into()).collect().await;
        let [Ok(Event::Apply(1)), Err(watcher::Error::WatchError(refusal)), Ok(Event::Apply(2))] = &passed[..] else {
            panic!("{passed:?}")
        };
        assert_eq!(refusal.code, 403);
    }

    #[test]
    fn a_list_that_keeps_failing_is_tried_less_and_less_often() {
        let mut backoff = DefaultBackoff::default();
        let mut fail_after = |event: Event<u8>| {
            assert_eq!(pause_after(&Ok(event), &mut backoff), None);
            pause_after(&error(403), &mut backoff).unwrap().as_secs()
        };
        let pauses: Vec<_> = (0..10).map(|_| fail_after(Event::Init)).collect();
        assert!(pauses[0] < 2 && (30..=60).contains(&pauses[9]), "{pauses:?}");
        assert!(fail_after(Event::InitDone) < 2);
        (0..10).for_each(|_| _ = fail_after(Event::Init));
        assert!(pause_after(&error(410), &mut backoff).unwrap().as_secs() < 2);
    }
}
