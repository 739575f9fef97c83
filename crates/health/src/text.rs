//! Measuring and shortening text that others wrote.

use serde::Serialize;

pub(crate) const ELLIPSIS: &str = "...";

/// At most `limit` bytes of `text`, ending on a character boundary.
pub(crate) fn cut(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// `text` in at most `limit` bytes, ending in an ellipsis if any was lost.
pub(crate) fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}{ELLIPSIS}", cut(text, limit.saturating_sub(ELLIPSIS.len())))
}

/// At most `limit` characters of text from elsewhere, as one line that cannot steer a terminal.
pub fn one_line(text: &str, limit: usize) -> String {
    let words: Vec<_> = text.split(|c: char| c.is_control() || c.is_whitespace()).filter(|w| !w.is_empty()).collect();
    let line = words.join(" ");
    match line.char_indices().nth(limit) {
        Some((end, _)) => format!("{}{ELLIPSIS}", &line[..end]),
        None => line,
    }
}

/// [`one_line`] where the limit is in bytes, and counts the ellipsis.
pub(crate) fn short_line(text: &str, limit: usize) -> String {
    shorten(&one_line(text, limit), limit)
}

/// The stored size of `value`, escapes included.
pub(crate) fn json_len(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).expect("our types have only string keys").len()
}
