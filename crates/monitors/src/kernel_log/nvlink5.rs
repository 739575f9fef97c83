//! Xids 144 to 150, whose severity is in the line and not in the number.

use crate::kernel_log::finding::register;

const MAX_SUBCODE_BYTES: usize = 48;

/// `RLW_REMAP Nonfatal XC0 i0 Link 13 (0x00000082 0x00000040 ...)`
pub(crate) struct Report {
    pub subcode: String,
    says_fatal: bool,
    /// `intrInfo` and `errorStatus`.
    registers: Option<(u32, u32)>,
}

impl Report {
    pub fn parse(tail: &str) -> Option<Self> {
        // The last severity counts, since a job chooses the name that comes before it.
        let words: Vec<_> = tail.split(' ').collect();
        let (at, says_fatal) = words.iter().enumerate().rev().find_map(|(at, word)| Some((at, severity(word)?)))?;
        let subcode = words[..at].join("_");
        let subcode = subcode.rsplit(',').next()?.trim_matches('_').to_ascii_uppercase();
        let is_name = subcode.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let mut values = words[at..].iter().filter_map(|word| register(word.trim_matches(['(', ')', ','])));
        let registers = values.next().zip(values.next());
        (is_name && (1..=MAX_SUBCODE_BYTES).contains(&subcode.len())).then_some(Self { subcode, says_fatal, registers })
    }

    /// As NVIDIA's catalogue has it. For what that does not list, the line's own word decides.
    pub fn is_fatal(&self, xid: u32) -> bool {
        self.listed(xid).unwrap_or(self.says_fatal)
    }

    /// The catalogue finds the unit in the low bits of `intrInfo`, whose layout changed with driver 575. The subcode
    /// names the same unit under both layouts, so the driver's version is not needed.
    fn listed(&self, xid: u32) -> Option<bool> {
        let (info, status) = self.registers?;
        let reason = info >> 20 & 0x3f;
        let unit = self.subcode.as_str();
        let (fatal, harmless): (&[u32], &[u32]) = match (xid, unit) {
            (149, "NETIR_LINK_EVT" | "NETIR_LINK_DOWN") => {
                return match reason {
                    38 | 40 => Some(false),
                    0..=2 | 4 | 10 | 15..=18 | 21 | 22 | 32..=37 | 42 | 43 => Some(true),
                    _ => None,
                };
            }
            _ if reason != 0 => return None,
            (149, "NETIR" | "NETIR_INT") => return Some(true),
            (145..=148, _) if status == 0x8000_0000 => return Some(false),
            (144, "SAW_MVB") => (&[0x2, 0x10], &[0x1, 0x4, 0x8, 0x20]),
            (145, "RLW_REMAP") => (&[0x40, 0x80], &[0x1, 0x2, 0x4, 0x8, 0x10, 0x20, 0x100, 0x200]),
            (145, "RLW_RSPCOL") => (&[0x2], &[0x1]),
            (145, "RLW_RXPIPE") => (&[], &[0x1, 0x2, 0x4, 0x8]),
            (145, "RLW_SRC_TRACK") => (&[0x1, 0x10, 0x20], &[0x2, 0x4, 0x8]),
            (145, "RLW_TAGSTATE") => (&[0x2, 0x2_0000, 0x10_0000], &[0x1, 0x1_0000]),
            (146, _) if unit.starts_with("TLW_") => (&[0x4], &[0x1, 0x2]),
            (147, "TREX") => (&[], &[0x1]),
            (149, "NETIR_BER_EVENT") => (&[], &[0, 1, 2, 3]),
            (149, "NETIR_MFDE_EVENT") => (&[1, 4, 5, 7], &[3]),
            (150, "MSE_DEGRADED") => (&[0, u32::MAX], &[]),
            (150, "MSE_WATCHDOG") => (&[0], &[]),
            _ => return None,
        };
        (fatal.contains(&status) || harmless.contains(&status)).then(|| fatal.contains(&status))
    }
}

/// Whether `word` says fatal, if it is a severity.
pub(crate) fn severity(word: &str) -> Option<bool> {
    let is = |name: &str| word.trim_end_matches(',').eq_ignore_ascii_case(name);
    (is("fatal") || is("nonfatal") || is("non-fatal")).then(|| is("fatal"))
}
