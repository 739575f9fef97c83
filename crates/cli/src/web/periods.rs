//! The periods that the page offers, and what has lately been read about each.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

/// A little less than the minute after which a page asks again.
const FRESH: SignedDuration = SignedDuration::from_secs(55);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Period {
    Day,
    Week,
    Month,
}

impl Period {
    pub fn start(self, end: Timestamp) -> Timestamp {
        let days = match self {
            Self::Day => 1,
            Self::Week => 7,
            Self::Month => 30,
        };
        end - SignedDuration::from_hours(24 * days)
    }

    /// Of a quarter of an hour, two hours and eight hours.
    pub fn steps(self) -> usize {
        match self {
            Self::Day => 96,
            Self::Week => 84,
            Self::Month => 90,
        }
    }
}

type Entry<T> = Arc<tokio::sync::Mutex<Option<(Timestamp, T)>>>;

/// An answer lists a whole period's records, so all tabs share it. An error is not kept.
#[derive(Default)]
pub struct Cache<T>(Mutex<BTreeMap<Period, Entry<T>>>);

impl<T: Clone> Cache<T> {
    pub async fn get(&self, period: Period, now: Timestamp, read: impl Future<Output = Result<T>>) -> Result<T> {
        let entry = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(period).or_default().clone();
        let mut entry = entry.lock().await;
        match &*entry {
            Some((at, value)) if now.duration_since(*at).abs() < FRESH => Ok(value.clone()),
            _ => {
                let value = read.await?;
                *entry = Some((now, value.clone()));
                Ok(value)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_is_kept_for_under_a_minute_and_an_error_is_not() -> Result<()> {
        let (cache, at) = (Cache::default(), |second| Timestamp::constant(second, 0));
        assert!(cache.get(Period::Day, at(0), async { anyhow::bail!("refused") }).await.is_err());
        assert_eq!(cache.get(Period::Day, at(0), async { Ok(1) }).await?, 1);
        assert_eq!(cache.get(Period::Day, at(50), async { Ok(2) }).await?, 1);
        assert_eq!(cache.get(Period::Week, at(50), async { Ok(3) }).await?, 3);
        assert_eq!(cache.get(Period::Day, at(60), async { Ok(4) }).await?, 4);
        Ok(())
    }
}
