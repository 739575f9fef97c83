use std::collections::{BTreeMap, BTreeSet};

pub type Labels = super::Pairs;

/// Labels as we keep them, or as they come in a Kubernetes object.
pub trait LabelSet {
    fn label(&self, key: &str) -> Option<&String>;
}

impl LabelSet for Labels {
    fn label(&self, key: &str) -> Option<&String> {
        self.get(key)
    }
}

impl LabelSet for BTreeMap<String, String> {
    fn label(&self, key: &str) -> Option<&String> {
        self.get(key)
    }
}

/// A Kubernetes label selector. With no requirements it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(pub BTreeSet<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Requirement {
    In(String, BTreeSet<String>),
    NotIn(String, BTreeSet<String>),
    Exists(String),
    DoesNotExist(String),
}

impl Selector {
    pub fn equals(key: &str, value: &str) -> Self {
        Self([Requirement::In(key.to_owned(), [value.to_owned()].into())].into())
    }

    pub fn matches(&self, labels: &impl LabelSet) -> bool {
        self.0.iter().all(|requirement| match requirement {
            Requirement::In(key, values) => labels.label(key).is_some_and(|value| values.contains(value)),
            Requirement::NotIn(key, values) => labels.label(key).is_none_or(|value| !values.contains(value)),
            Requirement::Exists(key) => labels.label(key).is_some(),
            Requirement::DoesNotExist(key) => labels.label(key).is_none(),
        })
    }
}

pub const NO_NODE_SELECTED: &str = "its selector matches no node; compare it with `kubectl get nodes --show-labels`";
