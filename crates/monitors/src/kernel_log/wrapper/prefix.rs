//! Tells a log reader's wrapper from a program's quotation, by what stands before the message.

use crate::kernel_log::finding::leading_number;

const LEVELS: [&str; 10] = ["emerg", "alert", "crit", "err", "error", "warn", "warning", "notice", "info", "debug"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    /// A time of day, as syslog writes it.
    Clock,
    /// Anything in square brackets, such as the time since boot.
    Brackets,
    /// The kernel's tag or facility.
    Kernel,
    /// A month, a time zone or a host.
    Word,
    /// A word and a colon. Before the time it is a host or a file, from pdsh or grep. After it, it is a program.
    Label,
    /// What no wrapper has, such as `monitor[2210]:`.
    Foreign,
}

pub(super) struct Prefix {
    tokens: Vec<Token>,
    /// It began with a priority, such as `<30>`, whose facility is not the kernel's.
    is_from_user_space: bool,
}

impl Prefix {
    pub fn new(text: &str) -> Self {
        let priority = text.strip_prefix('<').and_then(leading_number).filter(|(_, rest)| rest.starts_with('>'));
        let text = priority.map_or(text, |(_, rest)| &rest[1..]);
        // rsyslog folds repeats into `message repeated 3 times: [ text]`.
        let mut rest = text.split_once("message repeated ").map_or(text, |(before, _)| before);
        let mut tokens = Vec::new();
        while let Some((before, after)) = rest.split_once('[') {
            let (inside, after) = after.split_once(']').unwrap_or((after, ""));
            tokens.extend(before.split(' ').filter_map(classify));
            let names_program = before.ends_with(char::is_alphanumeric) && tokens.last() != Some(&Token::Kernel);
            // As in `[parse.py:128]`.
            let names_source = inside.match_indices(':').any(|(at, _)| inside[..at].ends_with(char::is_alphabetic));
            tokens.push(if names_program || names_source { Token::Foreign } else { Token::Brackets });
            rest = after;
        }
        tokens.extend(rest.split(' ').filter_map(classify));
        Self { tokens, is_from_user_space: priority.is_some_and(|(priority, _)| priority >= 8) }
    }

    /// Whether it names nobody but the kernel.
    pub fn is_bare(&self) -> bool {
        self.tokens.iter().all(|token| matches!(token, Token::Clock | Token::Brackets | Token::Kernel))
    }

    pub fn is_wrapper(&self) -> bool {
        if self.is_from_user_space {
            return self.is_bare();
        }
        let (mut words, mut last_mark, mut has_tag) = (0, None, false);
        for &token in &self.tokens {
            let room = match token {
                Token::Foreign => return false,
                Token::Label if last_mark.is_some() => return false,
                Token::Word if has_tag => return false,
                Token::Word | Token::Label => {
                    words += 1;
                    continue;
                }
                // A source, a weekday and a month; or a time zone and a host.
                Token::Clock | Token::Kernel => 3,
                Token::Brackets if last_mark.is_none() => 2,
                Token::Brackets => 1,
            };
            if words > room {
                return false;
            }
            (words, last_mark, has_tag) = (0, Some(token), has_tag || token == Token::Kernel);
        }
        // Only a host may be left, and none follows the time since boot.
        words <= usize::from(last_mark != Some(Token::Brackets))
    }
}

/// `None` for what says nothing about the writer: numbers, punctuation and levels.
fn classify(word: &str) -> Option<Token> {
    let name = word.trim_matches(':');
    let is_level = |name: &str| LEVELS.contains(&name);
    let is_clock = |it: &[u8]| it[1] == b':' && [it[0], it[2], it[3]].iter().all(u8::is_ascii_digit);
    let of_kernel = name.strip_prefix("kern").and_then(|rest| rest.strip_prefix(['.', ':']));
    if matches!(name, "kernel" | "kern" | "vmunix") || of_kernel.is_some_and(is_level) {
        Some(Token::Kernel)
    } else if word == "?" {
        // It marks a stale frame in a stack trace.
        Some(Token::Foreign)
    } else if word.as_bytes().windows(4).any(is_clock) {
        Some(Token::Clock)
    } else if !word.contains(char::is_alphabetic) || is_level(name) || word == "MESSAGE=" {
        None
    } else if !word.chars().all(|c| c.is_alphanumeric() || "-_./:@+,;()".contains(c)) {
        Some(Token::Foreign)
    } else {
        Some(if word.ends_with(':') { Token::Label } else { Token::Word })
    }
}
