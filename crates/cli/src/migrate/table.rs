//! Reads a table key by key, so that whatever is left over can be reported.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

use haulout_api::GoDuration;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// What the user is told, in order. A draft shares it with all its tables.
pub type Notes = Rc<RefCell<Vec<String>>>;

pub struct Table {
    /// The source and the path, ready for a key to be added.
    prefix: String,
    rest: Map<String, Value>,
    notes: Notes,
}

impl Table {
    pub fn new(origin: &str, content: Map<String, Value>, notes: Notes) -> Self {
        Self { prefix: format!("{origin}: "), rest: content, notes }
    }

    fn child(&self, key: &str, rest: Map<String, Value>) -> Self {
        Self { prefix: format!("{}{key}.", self.prefix), rest, notes: self.notes.clone() }
    }

    pub fn note(&self, key: &str, text: impl Display) {
        self.notes.borrow_mut().push(self.about(key, text));
    }

    /// A note or an error about a key, or about this table if the key is empty.
    pub fn about(&self, key: &str, text: impl Display) -> String {
        format!("{}: {text}", format!("{}{key}", self.prefix).trim_end_matches(['.', ':', ' ']))
    }

    /// NVSentinel's decoders ignore the letter case of keys.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, String> {
        let spellings: Vec<_> = self.rest.keys().filter(|it| it.eq_ignore_ascii_case(key)).cloned().collect();
        match spellings.as_slice() {
            [] => Ok(None),
            [found] => serde_json::from_value(self.rest.remove(found).unwrap_or_default())
                .map_err(|error| self.about(key, format!("{error}; correct the value"))),
            _ => Err(self.about(key, format!("it is set as {}; keep one", spellings.join(" and ")))),
        }
    }

    /// As in Go, a zero value is the same as none.
    pub fn given<T: DeserializeOwned + Default + PartialEq>(&mut self, key: &str) -> Result<Option<T>, String> {
        Ok(self.take(key)?.filter(|value| *value != T::default()))
    }

    pub fn or_zero<T: DeserializeOwned + Default>(&mut self, key: &str) -> Result<T, String> {
        Ok(self.take(key)?.unwrap_or_default())
    }

    pub fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T, String> {
        self.take(key)?.ok_or_else(|| self.about(key, "it is missing; add it"))
    }

    pub fn text(&mut self, key: &str) -> Result<String, String> {
        self.given(key)?.ok_or_else(|| self.about(key, "it is missing or empty; set it"))
    }

    pub fn list(&mut self, key: &str, limit: usize) -> Result<Vec<String>, String> {
        let list = self.or_zero(key)?;
        self.within(key, list, limit)
    }

    /// A list that is written with commas in one string.
    pub fn words(&mut self, key: &str, limit: usize) -> Result<Option<Vec<String>>, String> {
        let Some(text) = self.take::<String>(key)? else { return Ok(None) };
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        self.within(key, words.map(str::to_owned).collect(), limit).map(Some)
    }

    fn within<T>(&self, key: &str, list: Vec<T>, limit: usize) -> Result<Vec<T>, String> {
        if list.len() > limit {
            return Err(self.about(key, format!("there are {}, and a policy holds {limit}; merge some", list.len())));
        }
        Ok(list)
    }

    /// The chart quotes some booleans.
    pub fn switch(&mut self, key: &str) -> Result<Option<bool>, String> {
        match self.take::<Value>(key)? {
            None => Ok(None),
            Some(Value::Bool(on)) => Ok(Some(on)),
            Some(Value::String(on)) if on.eq_ignore_ascii_case("true") => Ok(Some(true)),
            Some(Value::String(off)) if off.eq_ignore_ascii_case("false") => Ok(Some(false)),
            Some(other) => Err(self.about(key, format!("{other} is not a boolean; write true or false"))),
        }
    }

    /// A Go duration, or a bare number of `unit` where there is one. Zero means the default.
    pub fn duration(&mut self, key: &str, unit: Option<&str>) -> Result<Option<GoDuration>, String> {
        let text = match self.given::<Value>(key)? {
            None => return Ok(None),
            Some(Value::String(text)) if text.is_empty() => return Ok(None),
            Some(Value::String(text)) => text,
            Some(other) => other.to_string(),
        };
        let duration = GoDuration(match (unit, text.parse::<u64>()) {
            (Some(unit), Ok(count)) => format!("{count}{unit}"),
            _ => text,
        });
        let length = duration.parse().map_err(|error| self.about(key, error))?;
        // The policy's schema allows six digits in a row.
        if duration.0.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 6) {
            return Err(self.about(key, format!("{} has too many digits; write it in hours, like 300h", duration.0)));
        }
        Ok((!length.is_zero()).then_some(duration))
    }

    /// An absent table is an empty one.
    pub fn table(&mut self, key: &str) -> Result<Self, String> {
        self.or_zero(key).map(|rest| self.child(key, rest))
    }

    pub fn tables(&mut self, key: &str, limit: usize) -> Result<Vec<Self>, String> {
        let tables: Vec<Map<String, Value>> = self.or_zero(key)?;
        let tables = self.within(key, tables, limit)?;
        Ok(tables.into_iter().enumerate().map(|(at, rest)| self.child(&format!("{key}[{at}]"), rest)).collect())
    }

    /// A table of tables whose keys are the user's, and so keep their case.
    pub fn entries(self) -> Result<Vec<(String, Self)>, String> {
        let entry = |(key, value): (&String, &Value)| match value {
            Value::Object(rest) => Ok((key.clone(), self.child(key, rest.clone()))),
            _ => Err(self.about(key, "it is not a table; make it one, or move it above the first table")),
        };
        self.rest.iter().map(entry).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Passes over keys that only concern NVSentinel's own process, or that have no effect.
    pub fn ignore(&mut self, keys: &[&str]) {
        self.rest.retain(|key, _| !keys.iter().any(|ignored| ignored.eq_ignore_ascii_case(key)));
    }

    /// Notes a key that has no counterpart, if it is set.
    pub fn drop(&mut self, key: &str, why: &str) -> Result<(), String> {
        if self.take::<Value>(key)?.is_some() {
            self.note(key, format!("not carried over; {why}"));
        }
        Ok(())
    }

    /// Notes every key that was not taken.
    pub fn finish(self) {
        if !self.rest.is_empty() {
            let keys: Vec<_> = self.rest.keys().map(String::as_str).collect();
            self.note("", format!("unknown or without a counterpart, and left out: {}", keys.join(", ")));
        }
    }
}
