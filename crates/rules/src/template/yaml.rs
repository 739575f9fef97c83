//! Reads a template's output as YAML, without letting the parser see any data.

use serde_json::{Map, Value};

use super::value::{Piece, Text};
use crate::brief;

const MAX_BYTES: usize = 512 << 10;
const MAX_DEPTH: usize = 32;

/// It ends the token of escaped data. Only double quotes turn it into `END`, which shows where the token stood.
const ESCAPED_END: &str = r"\x5A";
const END: &str = "Z";

pub fn resource(output: &Text) -> Result<Value, String> {
    let own: String = output.0.iter().filter(|piece| matches!(piece, Piece::Own(_))).map(Piece::as_str).collect();
    if own.len() > MAX_BYTES {
        return Err(too_large());
    }
    // A token is one word that is no number, boolean or null. Its first letter does not recur in it, so no text
    // before it can start a false one.
    let mark = (0..64).map(|n| format!("Qdata{n}x")).find(|mark| !own.contains(mark));
    let mark = mark.ok_or("the template uses names that start with Qdata; choose others")?;
    let mut yaml = String::new();
    for (position, piece) in output.0.iter().enumerate() {
        match piece {
            Piece::Own(text) => yaml.push_str(text),
            Piece::Data(_) => yaml.push_str(&format!("{mark}{position}{END}")),
            Piece::Escaped { .. } => yaml.push_str(&format!("{mark}{position}{ESCAPED_END}")),
        }
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: 50_000 },
        with_snippet: false,
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&yaml, options)
        .map_err(|error| format!("the template does not give YAML: {}; correct it", brief(error)))?;
    match <[Value; 1]>::try_from(documents) {
        Ok([mapping @ Value::Object(_)]) => Filler { mark, pieces: &output.0, left: MAX_BYTES }.value(mapping, 0),
        _ => Err("the template must give exactly one YAML mapping; write one resource".to_owned()),
    }
}

fn too_large() -> String {
    format!("the template gives more than {MAX_BYTES} bytes; leave something out")
}

struct Filler<'a> {
    mark: String,
    pieces: &'a [Piece],
    left: usize,
}

impl<'a> Filler<'a> {
    fn value(&mut self, value: Value, depth: usize) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            return Err(format!("the resource nests more than {MAX_DEPTH} deep; flatten it"));
        }
        Ok(match value {
            Value::String(text) => Value::String(self.text(&text)?),
            Value::Array(items) => {
                items.into_iter().map(|item| self.value(item, depth + 1)).collect::<Result<_, _>>()?
            }
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (key, value) in fields {
                    let key = self.text(&key)?;
                    if filled.contains_key(&key) {
                        return Err(format!("the template gives the key {:?} twice; make keys differ", brief(key)));
                    }
                    filled.insert(key, self.value(value, depth + 1)?);
                }
                Value::Object(filled)
            }
            scalar => scalar,
        })
    }

    /// One pass, so that data which looks like a token stays as it is.
    fn text(&mut self, text: &str) -> Result<String, String> {
        let mut parts = text.split(&self.mark);
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (data, rest) =
                self.token(part).ok_or("the template spells a name that starts with Qdata; change it")?;
            filled.extend([data, rest]);
            if filled.len() > self.left {
                break;
            }
        }
        self.left = self.left.checked_sub(filled.len()).ok_or_else(too_large)?;
        Ok(filled)
    }

    /// The data for the token that `part` starts with, and the text after it.
    fn token<'t>(&self, part: &'t str) -> Option<(&'a str, &'t str)> {
        let (position, rest) = part.split_at(part.find(|c: char| !c.is_ascii_digit())?);
        match (self.pieces.get(position.parse::<usize>().ok()?)?, rest.strip_prefix(END)) {
            (Piece::Data(plain) | Piece::Escaped { plain, .. }, Some(rest)) => Some((plain, rest)),
            (Piece::Escaped { escaped, .. }, None) => Some((escaped, rest.strip_prefix(ESCAPED_END)?)),
            _ => None,
        }
    }
}
