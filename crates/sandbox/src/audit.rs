//! The API server's audit log, as the meter of what the operator and the agents write.

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

pub const OPERATORS: &str = "haulout-operators";
pub const AGENTS: &str = "haulout-agents";

/// The ServiceAccounts that the chart runs them as. Such an account cannot join a group, so it is counted in here.
const ACCOUNTS: [(&str, &str); 2] = [
    ("system:serviceaccount:haulout:haulout-operator", OPERATORS),
    ("system:serviceaccount:haulout:haulout-agent", AGENTS),
];

pub fn policy() -> Value {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "verbs": verbs, "userGroups": [OPERATORS, AGENTS]},
            {"level": "Metadata", "verbs": verbs, "users": ACCOUNTS.map(|(account, _)| account)},
        ],
    })
}

/// One attempt to write, whether or not it was accepted or changed anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub user: String,
    pub verb: String,
    /// With its subresource, as in `pods/eviction`.
    pub resource: String,
    pub name: String,
    /// The HTTP status of the reply.
    pub code: u16,
}

impl Write {
    pub(crate) fn is_lease(&self) -> bool {
        self.resource == "leases"
    }

    pub(crate) fn is_renewal(&self) -> bool {
        self.is_lease() && self.code < 300
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}: {}", self.user, self.verb, self.resource, self.name, self.code)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    user: User,
    verb: String,
    #[serde(default)]
    object_ref: Target,
    response_status: Reply,
}

#[derive(Deserialize)]
struct User {
    username: String,
    groups: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    resource: String,
    subresource: Option<String>,
    name: String,
}

#[derive(Deserialize)]
struct Reply {
    code: u16,
}

/// The writes of the members of `group`, oldest first.
pub fn read(path: &Path, group: &str) -> Result<Vec<Write>> {
    let log = fs::read_to_string(path).with_context(|| format!("cannot read the audit log {}", path.display()))?;
    let mut writes = Vec::new();
    // The last line may still be being written.
    for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let Record { user, verb, object_ref: target, response_status: reply } =
            serde_json::from_str(line).with_context(|| format!("unexpected audit record {line}"))?;
        if user.groups.iter().any(|name| name == group) || ACCOUNTS.contains(&(&user.username, group)) {
            let resource = match target.subresource {
                Some(subresource) => format!("{}/{subresource}", target.resource),
                None => target.resource,
            };
            writes.push(Write { user: user.username, verb, resource, name: target.name, code: reply.code });
        }
    }
    Ok(writes)
}
