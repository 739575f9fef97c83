//! How a watch carries on after an error.

use std::future::ready;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use http::StatusCode;
use kube::runtime::{WatchStreamExt, watcher};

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
