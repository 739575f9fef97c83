//! A message, as a webhook gets it. `docs/tasks/tell-a-person.md` documents it, and only fields may be added.

use haulout_controller::Subject;
use haulout_health::digest;
use haulout_health::text::one_line;
use jiff::Timestamp;
use serde::Serialize;

use super::announced::Announced;
use super::decide::News;

const VERSION: u32 = 1;
/// The problems beyond these are only named.
const MAX_DESCRIBED: usize = 100;
const MAX_FAULTS: usize = 3;
/// In characters.
const MAX_TEXT: usize = 500;

/// Who sends a message.
pub struct Origin<'a> {
    pub cluster: &'a str,
    pub policy: &'a str,
    /// Tells this receiver's messages from all others.
    pub receiver: &'a str,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Message<'a> {
    version: u32,
    /// The same for each attempt to tell the same news.
    id: String,
    time: Timestamp,
    pub cluster: &'a str,
    pub policy: &'a str,
    pub problems: Vec<Described<'a>>,
    pub more_problems: Vec<&'a Subject>,
    pub ended: Vec<&'a Subject>,
    /// How many problems have been announced and have not ended, with this message counted in.
    pub open: usize,
}

#[derive(Debug, Serialize)]
pub struct Described<'a> {
    #[serde(flatten)]
    pub subject: &'a Subject,
    pub cause: String,
    pub faults: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    pub command: &'a str,
}

impl<'a> Message<'a> {
    pub fn new(origin: &Origin<'a>, before: &Announced, news: &'a News, now: Timestamp) -> Self {
        let line = |text: &String| one_line(text, MAX_TEXT);
        let described = news.begun.iter().take(MAX_DESCRIBED).map(|(subject, problem)| Described {
            subject,
            cause: line(&problem.cause),
            faults: problem.faults.iter().take(MAX_FAULTS).map(line).collect(),
            advice: problem.advice.as_ref().map(|advice| one_line(advice, 2 * MAX_TEXT)),
            command: &problem.command,
        });
        let subjects = news.begun.keys().chain(&news.ended).map(Subject::to_string);
        Self {
            version: VERSION,
            id: format!("{}-{}", before.messages, digest([origin.receiver.to_owned()].into_iter().chain(subjects))),
            time: haulout_planner::whole_seconds(now),
            cluster: origin.cluster,
            policy: origin.policy,
            problems: described.collect(),
            more_problems: news.begun.keys().skip(MAX_DESCRIBED).collect(),
            ended: news.ended.iter().collect(),
            open: (before.open.len() + news.begun.len()).saturating_sub(news.ended.len()),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use haulout_controller::Problem;
    use serde_json::{Value, json};

    use super::*;

    pub const ORIGIN: Origin = Origin { cluster: "prod-1", policy: "h100", receiver: "pager" };

    /// This many nodes with this fault.
    pub fn outbreak(nodes: usize, text: &str) -> News {
        let (cause, advice, faults) = (text.to_owned(), Some(text.to_owned()), vec![text.to_owned(); 9]);
        let problem = Problem { cause, advice, faults, command: "haulout why gpu".to_owned(), ..Problem::default() };
        let begun = (0..nodes).map(|n| (Subject::Node(format!("gpu-{n:03}")), problem.clone()));
        News { begun: begun.collect(), ..News::default() }
    }

    #[test]
    fn the_manual_shows_what_a_webhook_gets() {
        let page = include_str!("../../../../docs/tasks/tell-a-person.md");
        let shown = page.split("```json\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
        let shown: Value = serde_json::from_str(shown).unwrap();
        let text = |pointer| shown.pointer(pointer).and_then(Value::as_str).unwrap().to_owned();
        let problem = Problem {
            cause: text("/problems/0/cause"),
            faults: vec![text("/problems/0/faults/0")],
            advice: Some(text("/problems/0/advice")),
            command: text("/problems/0/command"),
            ..Problem::default()
        };
        let ended = [Subject::Rollout("driver".into())];
        let news = News { begun: [(Subject::Node("gpu-7".into()), problem)].into(), ended: ended.clone().into() };
        let before = Announced { messages: 12, open: ended.into(), failure: None };
        let message = Message::new(&ORIGIN, &before, &news, text("/time").parse().unwrap());
        assert_eq!(json!(message), shown);
    }

    #[test]
    fn an_outbreak_describes_some_nodes_and_names_all() {
        let news = outbreak(500, &"long ".repeat(10_000));
        let message = Message::new(&ORIGIN, &Announced::default(), &news, Timestamp::UNIX_EPOCH);
        assert_eq!((message.problems.len(), message.more_problems.len(), message.open), (100, 400, 500));
        assert!(json!(message).to_string().len() < 400 << 10);
    }

    #[test]
    fn only_a_repeat_has_the_same_id() {
        let id = |messages, nodes, now| {
            Message::new(&ORIGIN, &Announced { messages, ..Announced::default() }, &outbreak(nodes, "x"), now).id
        };
        let first = id(1, 1, Timestamp::UNIX_EPOCH);
        assert_eq!(first, id(1, 1, Timestamp::from_second(60).unwrap()));
        assert!(first != id(2, 1, Timestamp::UNIX_EPOCH) && first != id(1, 2, Timestamp::UNIX_EPOCH));
    }
}
