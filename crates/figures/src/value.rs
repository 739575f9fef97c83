//! The number in a figure.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A measurement where more is better, held in thousandths so that it is `Eq`, `Ord` and `Hash`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u64);

impl Value {
    /// Up to here, thousandths survive being stored as a JSON number.
    const MAX: f64 = 1e12;

    /// `None` if the value is negative, not finite or above 10¹².
    pub fn new(value: f64) -> Option<Self> {
        (0.0..=Self::MAX).contains(&value).then(|| Self((value * 1000.0).round() as u64))
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::new(text.parse().ok()?)
    }

    pub(crate) fn is_zero(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.as_f64())
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = f64::deserialize(deserializer)?;
        Self::new(value)
            .ok_or_else(|| de::Error::invalid_value(de::Unexpected::Float(value), &"a number from 0 to 1e12"))
    }
}
