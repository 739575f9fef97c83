//! The values of a running template.

use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone, Debug)]
pub enum Value {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// It prints as its name and compares as its number.
    Enum(i64, Rc<str>),
    Text(Text),
    List(Rc<[Value]>),
    /// With the value that `index` gives for a missing key.
    Map(Rc<(BTreeMap<String, Value>, Value)>),
    Struct(Rc<[(&'static str, Value)]>),
}

/// A string that knows where each part of it came from.
#[derive(Clone, Debug, Default)]
pub struct Text(pub Vec<Piece>);

#[derive(Clone, Debug)]
pub enum Piece {
    /// From the template, and so YAML.
    Own(Rc<str>),
    /// From outside, and so never YAML.
    Data(Rc<str>),
    /// Data that the template has escaped. YAML's double quotes undo that.
    Escaped { escaped: Rc<str>, plain: Rc<str> },
}

impl Piece {
    pub fn as_str(&self) -> &str {
        let (Self::Own(text) | Self::Data(text) | Self::Escaped { escaped: text, .. }) = self;
        text
    }
}

impl Text {
    pub fn own(text: &str) -> Self {
        Self(vec![Piece::Own(text.into())])
    }

    pub fn data(text: &str) -> Self {
        Self(vec![Piece::Data(text.into())])
    }

    /// Text that was computed from this, and so is data if any of this is.
    pub fn derive(&self, text: &str) -> Self {
        if self.has_data() { Self::data(text) } else { Self::own(text) }
    }

    pub fn has_data(&self) -> bool {
        self.0.iter().any(|piece| !matches!(piece, Piece::Own(_)))
    }

    /// The string that Go would have.
    pub fn flat(&self) -> String {
        self.0.iter().map(Piece::as_str).collect()
    }

    pub fn push(&mut self, own: &str) {
        self.0.push(Piece::Own(own.into()));
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Empty pieces take memory too.
    pub fn weight(&self) -> usize {
        self.0.iter().map(|piece| piece.as_str().len() + 16).sum()
    }
}

impl Value {
    pub fn data(text: &str) -> Self {
        Self::Text(Text::data(text))
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) | Self::Enum(number, _) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => text.0.iter().any(|piece| !piece.as_str().is_empty()),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => !map.0.is_empty(),
            Self::Struct(_) => true,
        }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Int(number) | Self::Enum(number, _) = self { Some(*number) } else { None }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "nothing",
            Self::Bool(_) => "a boolean",
            Self::Int(_) | Self::Enum(..) => "an integer",
            Self::Float(_) => "a float",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Struct(_) => "a struct",
        }
    }

    pub fn field(&self, name: &str) -> Result<Self, String> {
        match (self, name) {
            (Self::Enum(_, label), "String") => Ok(Self::Text(Text::own(label))),
            (Self::Enum(number, _), "Number") => Ok(Self::Int(*number)),
            (Self::Map(map), _) => Ok(map.0.get(name).cloned().unwrap_or(Self::Nil)),
            // Protobuf's getters may be called on an override that is not set.
            (Self::Nil, "GetForce" | "GetSkip") => Ok(Self::Bool(false)),
            (Self::Nil, _) => Err(format!(".{name} is read from something that is not set; guard it with `with`")),
            (Self::Struct(fields), _) => {
                let found = fields.iter().find(|(field, _)| *field == name.strip_prefix("Get").unwrap_or(name));
                found.map(|(_, value)| value.clone()).ok_or_else(|| {
                    let names: Vec<_> = fields.iter().map(|(field, _)| *field).collect();
                    format!("there is no field .{name}; use one of {}", names.join(", "))
                })
            }
            _ => Err(format!("{} has no field .{name}; remove it", self.kind())),
        }
    }

    /// As Go's `%v`.
    pub fn print(&self) -> Text {
        match self {
            Self::Nil => Text::own("<nil>"),
            Self::Bool(flag) => Text::own(&flag.to_string()),
            Self::Int(number) => Text::own(&number.to_string()),
            Self::Float(number) => Text::own(&number.to_string()),
            Self::Enum(_, name) => Text::own(name),
            Self::Text(text) => text.clone(),
            Self::List(items) => enclose("[", items.iter().map(Self::print), "]"),
            Self::Map(map) => enclose("map[", map.0.iter().map(|(key, value)| labelled(Text::data(key), value)), "]"),
            Self::Struct(fields) => {
                enclose("", fields.iter().map(|(name, value)| labelled(Text::own(name), value)), "")
            }
        }
    }
}

fn labelled(mut label: Text, value: &Value) -> Text {
    label.push(":");
    label.append(value.print());
    label
}

pub fn enclose(open: &str, items: impl Iterator<Item = Text>, close: &str) -> Text {
    let mut text = Text::own(open);
    for (position, item) in items.enumerate() {
        if position > 0 {
            text.push(" ");
        }
        text.append(item);
    }
    text.push(close);
    text
}
