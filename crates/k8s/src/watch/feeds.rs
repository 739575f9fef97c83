//! Watches that come and go, each in a task of its own.

use std::collections::BTreeMap;

use tokio::sync::mpsc;
use tokio::task;
use tokio_util::task::AbortOnDropHandle;

pub struct Feeds<K, T> {
    tasks: BTreeMap<K, AbortOnDropHandle<()>>,
    sender: mpsc::Sender<(K, task::Id, T)>,
    receiver: mpsc::Receiver<(K, task::Id, T)>,
}

pub struct Feed<K, T> {
    pub key: K,
    sender: mpsc::Sender<(K, task::Id, T)>,
}

impl<K: Clone, T> Feed<K, T> {
    pub async fn send(&self, item: T) {
        // If nobody listens, this task is about to be aborted.
        _ = self.sender.send((self.key.clone(), task::id(), item)).await;
    }
}

impl<K, T> Default for Feeds<K, T> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(64);
        Self { tasks: BTreeMap::new(), sender, receiver }
    }
}

impl<K: Ord + Clone, T> Feeds<K, T> {
    pub fn start<F: Future<Output = ()> + Send + 'static>(&mut self, key: K, follow: impl FnOnce(Feed<K, T>) -> F) {
        let feed = Feed { key: key.clone(), sender: self.sender.clone() };
        self.tasks.entry(key).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(follow(feed))));
    }

    pub fn stop(&mut self, key: &K) -> bool {
        self.tasks.remove(key).is_some()
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.tasks.keys()
    }

    /// Never anything from a watch that has been stopped, though another has its key. Nothing is lost if this is dropped.
    pub async fn next(&mut self) -> (K, T) {
        loop {
            let (key, from, item) = self.receiver.recv().await.expect("this holds a sender");
            if self.tasks.get(&key).is_some_and(|task| task.abort_handle().id() == from) {
                return (key, item);
            }
        }
    }
}
