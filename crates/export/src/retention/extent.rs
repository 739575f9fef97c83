//! The ConfigMap that says since when no NodeHistory is missing.

use anyhow::{Context, Result, ensure};
use haulout_api::keys::{HAULOUT, MANAGED_BY};
use haulout_api::node_history::{EXTENT, EXTENT_FORMAT, WHOLE_SINCE};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

/// Creates the ConfigMap if it is missing, and makes its time at least `since`.
///
/// An update carries the version that was read, so a former leader's late write cannot lower the time.
pub async fn raise(maps: &Api<ConfigMap>, since: Timestamp) -> Result<()> {
    let raise = async {
        let (stored, params) = (maps.get_opt(EXTENT).await?, PostParams::default());
        match raised(stored.as_ref(), since, Timestamp::now())? {
            Some(map) if stored.is_some() => drop(maps.replace(EXTENT, &params, &map).await?),
            Some(map) => drop(maps.create(&params, &map).await?),
            None => {}
        }
        anyhow::Ok(())
    };
    raise.await.with_context(|| format!("cannot keep the ConfigMap {EXTENT} up to date"))
}

/// What to store, if anything.
fn raised(stored: Option<&ConfigMap>, since: Timestamp, now: Timestamp) -> Result<Option<ConfigMap>> {
    let mut map = stored.cloned().unwrap_or_else(|| {
        let labels = Some([(MANAGED_BY.to_owned(), HAULOUT.to_owned())].into());
        let metadata = ObjectMeta { name: Some(EXTENT.to_owned()), labels, ..ObjectMeta::default() };
        ConfigMap { metadata, ..ConfigMap::default() }
    });
    let (data, (key, known)) = (map.data.get_or_insert_default(), EXTENT_FORMAT);
    let format = data.entry(key.to_owned()).or_insert_with(|| known.to_owned());
    ensure!(*format == known, "it has the format {format:?}, which is unknown; upgrade Haulout, or delete it");
    let since = match data.get(WHOLE_SINCE).and_then(|text| text.parse::<Timestamp>().ok()) {
        Some(stored) if stored >= since => return Ok(None),
        Some(_) => since,
        // Nothing says what has been deleted so far.
        None => since.max(now),
    };
    data.insert(WHOLE_SINCE.to_owned(), format!("{since:.0}"));
    Ok(Some(map))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "2026-12-01T10:00:00Z";
    const NOW: &str = "2026-12-31T00:00:00Z";

    fn fixture() -> ConfigMap {
        serde_json::from_str(include_str!("../../tests/fixtures/extent-v1.json")).unwrap()
    }

    fn with(mut map: ConfigMap, key: &str, value: &str) -> ConfigMap {
        map.data.get_or_insert_default().insert(key.into(), value.into());
        map
    }

    fn raise(stored: &ConfigMap, since: &str) -> Result<Option<ConfigMap>> {
        raised(Some(stored), since.parse().unwrap(), NOW.parse().unwrap())
    }

    #[test]
    fn it_starts_at_the_present_and_is_only_ever_raised() {
        assert_eq!(raised(None, Timestamp::MIN, STORED.parse().unwrap()).unwrap(), Some(fixture()));
        let (stored, later) = (with(fixture(), "theirs", "kept"), "2026-12-01T10:00:01Z");
        assert_eq!(raise(&stored, "2026-11-01T00:00:00Z").unwrap(), None);
        assert_eq!(raise(&stored, STORED).unwrap(), None);
        assert_eq!(raise(&stored, later).unwrap(), Some(with(stored, WHOLE_SINCE, later)));
    }

    #[test]
    fn a_damaged_one_claims_nothing_and_a_later_format_is_left_alone() {
        let damaged = with(fixture(), WHOLE_SINCE, "yesterday");
        assert_eq!(raise(&damaged, STORED).unwrap(), Some(with(fixture(), WHOLE_SINCE, NOW)));
        assert!(raise(&with(fixture(), "format", "2"), NOW).unwrap_err().to_string().contains("upgrade Haulout"));
    }
}
