use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};

use internment::ArcIntern;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

type Pair = ArcIntern<(String, String)>;

/// Labels or annotations, in the order of their keys.
///
/// A GPU node has over a hundred, and nearly all are the same on every node. So each pair is kept once in the process.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Pairs(Vec<Pair>);

impl Pairs {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    fn find(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|pair| pair.0.as_str().cmp(key))
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        Some(&self.0[self.find(key).ok()?].1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.find(key).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> + Clone {
        self.0.iter().map(|pair| (&pair.0, &pair.1))
    }

    /// Those whose key begins with `prefix`.
    pub fn under(&self, prefix: &str) -> impl Iterator<Item = (&String, &String)> {
        let (Ok(first) | Err(first)) = self.find(prefix);
        self.0[first..].iter().map(|pair| (&pair.0, &pair.1)).take_while(move |(key, _)| key.starts_with(prefix))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(key, _)| key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those whose key is such, and the others.
    pub fn partition(self, is_such: impl Fn(&str) -> bool) -> (Self, Self) {
        let (such, others): (Vec<_>, _) = self.0.into_iter().partition(|pair| is_such(&pair.0));
        (Self::sorted(such), Self::sorted(others))
    }

    fn sorted(mut pairs: Vec<Pair>) -> Self {
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        pairs.shrink_to_fit();
        Self(pairs)
    }

    pub fn insert(&mut self, key: String, value: String) {
        match self.find(&key) {
            Ok(index) => self.0[index] = Pair::new((key, value)),
            Err(index) => self.0.insert(index, Pair::new((key, value))),
        }
    }

    pub fn remove(&mut self, key: &str) {
        if let Ok(index) = self.find(key) {
            self.0.remove(index);
        }
    }
}

impl From<BTreeMap<String, String>> for Pairs {
    fn from(map: BTreeMap<String, String>) -> Self {
        Self(map.into_iter().map(Pair::new).collect())
    }
}

impl<const N: usize> From<[(String, String); N]> for Pairs {
    fn from(pairs: [(String, String); N]) -> Self {
        BTreeMap::from(pairs).into()
    }
}

impl FromIterator<(String, String)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        BTreeMap::from_iter(pairs).into()
    }
}

impl Extend<(String, String)> for Pairs {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(key, value)| self.insert(key, value));
    }
}

/// By content. An address would differ from one run to the next.
impl Hash for Pairs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.len().hash(state);
        self.iter().for_each(|pair| pair.hash(state));
    }
}

impl Debug for Pairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Pairs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Map;

        impl<'de> Visitor<'de> for Map {
            type Value = Vec<Pair>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map of strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<Pair>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).map(|pair| pair.map(Pair::new)).collect()
            }
        }
        deserializer.deserialize_map(Map).map(Self::sorted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_map_and_keeps_each_pair_once() {
        let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
        let mut pairs = Pairs::from([pair("b", "1"), pair("d", "2")]);
        pairs.extend([pair("c", "3"), pair("a", "4"), pair("b", "5")]);
        pairs.remove("d");
        pairs.remove("e");
        let alike = Pairs::from([pair("c", "3"), pair("b", "5"), pair("a", "4")]);
        assert_eq!(pairs, alike);
        assert_eq!(format!("{pairs:?}"), r#"{"a": "4", "b": "5", "c": "3"}"#);
        assert_eq!((pairs.get("d"), pairs.get("b").map(String::as_str)), (None, Some("5")));
        assert_eq!(pairs.get("a").map(|it| it.as_ptr()), alike.get("a").map(|it| it.as_ptr()));
        pairs.extend([pair("b.x", "6"), pair("b.y", "7")]);
        assert_eq!(["b", "b.", "z"].map(|prefix| pairs.under(prefix).count()), [3, 2, 0]);
    }
}
