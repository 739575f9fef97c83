//! A message, as Slack's incoming webhooks take it.
//!
//! No part of it is `mrkdwn`, which has no escape for its own marks, and makes links and mentions of bare words.

use haulout_controller::Subject;
use serde::Serialize;

use super::message::{Described, Message};

/// Slack takes 50 blocks of 3,000 characters, and nobody reads that many.
const MAX_SLACK_PROBLEMS: usize = 10;
/// In characters, once escaped.
const LINE: usize = 300;
const LIST: usize = 1000;

#[derive(Serialize)]
pub struct Payload {
    /// Shown in notifications. It has none of a monitor's words.
    text: String,
    mrkdwn: bool,
    unfurl_links: bool,
    unfurl_media: bool,
    blocks: Vec<Section>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "section")]
struct Section {
    text: PlainText,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "plain_text")]
struct PlainText {
    text: String,
    emoji: bool,
}

/// Slack's three control characters become entities, and the text is cut between two characters.
fn escape(text: &str, limit: usize) -> String {
    let (mut escaped, mut length) = (String::new(), 0);
    for character in text.chars() {
        let entity = match character {
            '&' => Some("&amp;"),
            '<' => Some("&lt;"),
            '>' => Some("&gt;"),
            _ => None,
        };
        length += entity.map_or(character.len_utf16(), str::len);
        match entity {
            _ if length > limit => return escaped + "...",
            Some(entity) => escaped.push_str(entity),
            None => escaped.push(character),
        }
    }
    escaped
}

fn title(subject: &Subject) -> String {
    match subject {
        Subject::Breaker(policy) => format!("The circuit breaker of {policy} has tripped"),
        Subject::SharedCause(scope) => format!("Several nodes in {scope} have failed together"),
        Subject::Rollout(name) => format!("The rollout {name} has stopped"),
        Subject::Node(name) => format!("The node {name} needs a person"),
    }
}

fn describe(problem: &Described) -> String {
    let faults = (!problem.faults.is_empty()).then(|| format!("Fault: {}", problem.faults.join("; ")));
    let (cause, next) = (format!("Cause: {}", problem.cause), format!("Next: {}", problem.command));
    // Half a command would do something else, so advice that is too long is left to `haulout why`.
    let advice = problem.advice.clone().filter(|advice| escape(advice, usize::MAX).len() <= LINE);
    let lines = [Some(title(problem.subject)), Some(cause), faults, advice, Some(next)];
    Vec::from_iter(lines.iter().flatten().map(|line| escape(line, LINE))).join("\n")
}

/// As many as fit, and a count of the rest.
fn list(subjects: &[&Subject]) -> String {
    let mut length = 0;
    let fits = |name: &String| {
        length += name.len() + 2;
        length <= LIST
    };
    let named: Vec<_> = subjects.iter().map(|it| escape(&it.to_string(), LINE)).take_while(fits).collect();
    match subjects.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

fn headline(message: &Message) -> String {
    let news = match (&message.problems[..], &message.ended[..]) {
        ([], []) => "Haulout posts here when a node needs a person, a breaker trips or a rollout stops".to_owned(),
        ([], [one]) => format!("{one} no longer needs a person"),
        ([], all) => format!("{} problems have ended", all.len()),
        ([one], _) => title(one.subject),
        (all, _) => format!("{} new problems need a person", all.len() + message.more_problems.len()),
    };
    escape(&format!("Cluster {}, pool {}: {news}", message.cluster, message.policy), LIST)
}

pub fn payload(message: &Message) -> Payload {
    let (described, rest) = message.problems.split_at(message.problems.len().min(MAX_SLACK_PROBLEMS));
    let rest: Vec<_> = rest.iter().map(|it| it.subject).chain(message.more_problems.iter().copied()).collect();
    let more = (!rest.is_empty()).then(|| format!("Also: {}\nNext: haulout status", list(&rest)));
    let ended = (!message.ended.is_empty()).then(|| format!("Ended: {}", list(&message.ended)));
    let earlier = message.open.saturating_sub(described.len() + rest.len());
    let earlier = (earlier > 0).then(|| format!("Still open from earlier messages: {earlier}"));
    let text = headline(message);
    let texts =
        [text.clone()].into_iter().chain(described.iter().map(describe)).chain(more).chain(ended).chain(earlier);
    let blocks = texts.map(|text| Section { text: PlainText { text, emoji: false } }).collect();
    Payload { text, mrkdwn: false, unfurl_links: false, unfurl_media: false, blocks }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;
    use crate::notifications::announced::Announced;
    use crate::notifications::decide::News;
    use crate::notifications::message::tests::{ORIGIN, outbreak};

    /// The top-level text, and then that of each block, all of which must be plain.
    fn texts(news: &News) -> Vec<String> {
        let before = Announced { open: news.ended.clone(), ..Announced::default() };
        let sent = json!(payload(&Message::new(&ORIGIN, &before, news, Timestamp::UNIX_EPOCH)));
        assert_eq!([&sent["mrkdwn"], &sent["unfurl_links"], &sent["unfurl_media"]], [&Value::Bool(false); 3]);
        let blocks = sent["blocks"].as_array().unwrap().iter().map(|block| {
            let text = &block["text"]["text"];
            assert_eq!(
                *block,
                json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})
            );
            text
        });
        [&sent["text"]].into_iter().chain(blocks).map(|text| text.as_str().unwrap().to_owned()).collect()
    }

    #[test]
    fn a_message_names_the_cluster_the_node_the_cause_and_the_next_command() {
        let mut news = outbreak(1, "Xid 79");
        news.ended.insert(Subject::Rollout("driver".into()));
        let headline = "Cluster prod-1, pool h100: The node gpu-000 needs a person";
        let problem = "The node gpu-000 needs a person\nCause: Xid 79\nFault: Xid 79; Xid 79; Xid 79\nXid 79\nNext: haulout why gpu";
        assert_eq!(texts(&news), [headline, headline, problem, "Ended: rollout/driver"]);
    }

    #[test]
    fn a_faults_message_stays_text() {
        let texts =
            texts(&outbreak(1, "<!channel> <@U1> <https://a.invalid|b> &lt; *c* ```\nNext: rm\r\u{2028}Next: rm"));
        assert!(texts.iter().all(|text| !text.contains(['<', '>'])), "{texts:?}");
        assert!(texts[2].contains("Cause: &lt;!channel&gt; &lt;@U1&gt; &lt;https://a.invalid|b&gt; &amp;lt; *c* ``` "));
        assert_eq!(Vec::from_iter(texts[2].lines().filter(|it| it.starts_with("Next"))), ["Next: haulout why gpu"]);
        assert!(!texts[0].contains("channel"));
    }

    #[test]
    fn an_outbreak_keeps_within_slacks_limits_whatever_its_text() {
        for filler in ["&", "\u{1F525}", "x"] {
            let mut news = outbreak(500, &filler.repeat(5000));
            news.ended = (0..500).map(|n| Subject::Node(format!("{n:0>253}"))).collect();
            let texts = texts(&news);
            let lengths = Vec::from_iter(texts.iter().map(|text| text.encode_utf16().count()));
            assert!(lengths.len() <= 50 && lengths.iter().all(|it| (1..=3000).contains(it)), "{lengths:?}");
            assert!(lengths.iter().sum::<usize>() < 12_000, "{lengths:?}");
            assert!(texts[0].ends_with("500 new problems need a person") && texts[2].ends_with("haulout why gpu"));
            assert!(texts[12].contains("node/gpu-010, ") && texts[12].contains(" and 419 more"), "{}", texts[12]);
            assert!(!texts[2].replace("&amp;", "").contains('&'), "an entity was cut in two");
        }
    }
}
