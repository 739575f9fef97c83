use sha2::{Digest, Sha256};

/// Ten hex digits that stand for `parts`. They end up in stored names and records, so the recipe is fixed.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        let part = part.as_ref();
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..5])
}

/// `stem-suffix` in at most 63 bytes, so that it serves as an object name, a host name and a label value.
pub fn object_name(stem: &str, suffix: &str) -> String {
    let stem: String = stem.chars().take(62 - suffix.len()).map(|c| if c == '.' { '-' } else { c }).collect();
    format!("{}-{suffix}", stem.trim_end_matches('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boundaries_between_parts_count() {
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }

    #[test]
    fn a_long_name_is_cut_and_stays_valid() {
        let name = object_name(&format!("{}.example.com", "n".repeat(51)), "0123456789");
        assert_eq!(name, format!("{}-0123456789", "n".repeat(51)));
    }
}
