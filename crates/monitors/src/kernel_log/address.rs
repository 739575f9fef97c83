//! PCI addresses, as drivers print them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    domain: u32,
    bus: u32,
    device: u32,
    function: Option<u32>,
}

impl Address {
    /// `0000:3b:00` or `0000:3b:00.0`, perhaps after `PCI:`. NVML prints a domain of eight digits.
    pub fn parse(word: &str) -> Option<Self> {
        let word = word.strip_prefix("PCI:").unwrap_or(word);
        let (domain, rest) = word.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = match rest.split_once('.') {
            Some((device, function)) => (device, Some(hex(function, 1, 1)?)),
            None => (rest, None),
        };
        Some(Self { domain: hex(domain, 4, 8)?, bus: hex(bus, 2, 2)?, device: hex(device, 2, 2)?, function })
    }

    /// The first one in `text`.
    pub(crate) fn find(text: &str) -> Option<Self> {
        text.split([' ', '(', ')', ',']).find_map(|word| Self::parse(word.trim_end_matches([':', '.'])))
    }

    /// Without the function, which is how an Xid names a GPU.
    pub fn slot(self) -> Self {
        Self { function: None, ..self }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}", self.domain, self.bus, self.device)?;
        self.function.map_or(Ok(()), |function| write!(f, ".{function:x}"))
    }
}

fn hex(digits: &str, min: usize, max: usize) -> Option<u32> {
    let fits = (min..=max).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    u32::from_str_radix(digits, 16).ok().filter(|_| fits)
}
