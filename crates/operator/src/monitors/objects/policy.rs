//! What one object policy makes of one object.

use haulout_api::fleet_policy::ObjectPolicy;
use haulout_health::text::one_line;
use haulout_health::{Entity, HealthEvent, Monitor};
use haulout_k8s::fleet_policy::ObjectPolicyExt;
use haulout_rules::{Expression, Lookups, Scope};
use jiff::Timestamp;
use serde_json::Value;

use super::kinds::Fetch;
use crate::monitors::board::Finding;

pub struct Policy {
    when: Expression,
    node: Option<Expression>,
    event: HealthEvent,
}

impl Policy {
    pub fn new(policy: &ObjectPolicy) -> Result<Self, String> {
        let (when, node) = policy.compile()?;
        let mut event = policy.event.to_event(&policy.name);
        event.agent = "kubernetes-object-monitor".to_owned();
        Monitor::Objects.sign(&mut event);
        let is_node = (policy.resource.api_version.as_str(), policy.resource.kind.as_str()) == ("v1", "Node");
        Ok(Self { when, node: node.filter(|_| !is_node), event })
    }

    pub fn is_volatile(&self) -> bool {
        self.node.iter().chain([&self.when]).any(Expression::is_volatile)
    }

    /// None if the object is healthy.
    pub async fn inspect(&self, object: &Value, entity: &Entity, objects: &mut impl Fetch) -> Option<Finding> {
        let lookups = Lookups::default();
        let mut scope =
            Scope::default().with_object("resource", object).with_now(Timestamp::now()).with_lookups(&lookups);
        let is_unhealthy = evaluate(|| self.when.holds(&mut scope), &lookups, objects).await;
        if is_unhealthy == Ok(false) {
            return None;
        }
        let node = match &self.node {
            Some(node) => evaluate(|| node.text(&mut scope), &lookups, objects).await,
            None => Ok(String::new()),
        };
        let own_name = object["metadata"]["name"].as_str().unwrap_or_default();
        let node = node.map(|node| one_line(if node.is_empty() { own_name } else { &node }, 253));
        Some(match (is_unhealthy, node) {
            (Ok(_), Ok(node_name)) => {
                let entities_impacted = vec![entity.clone()];
                Finding::Faulty(vec![HealthEvent { node_name, entities_impacted, ..self.event.clone() }])
            }
            (Err(why), node) => Finding::Unknown { node: node.ok(), why: format!("when: {why}") },
            (_, Err(why)) => Finding::Unknown { node: None, why: format!("node: {why}") },
        })
    }
}

/// Evaluates again after fetching each object that was lacking. `lookups` bounds how many there are.
async fn evaluate<T>(
    mut expression: impl FnMut() -> Result<T, String>,
    lookups: &Lookups,
    objects: &mut impl Fetch,
) -> Result<T, String> {
    loop {
        let result = expression();
        let Some(reference) = lookups.take_wanted() else { return result };
        let object = objects.fetch(&reference).await.map_err(|why| format!("lookup: {why}"))?;
        lookups.give(reference, &object);
    }
}

#[cfg(test)]
mod tests {
    use haulout_rules::Reference;
    use serde_json::json;

    use super::*;

    /// Knows one pod, and counts its requests.
    struct Cluster(usize);

    impl Fetch for Cluster {
        async fn fetch(&mut self, reference: &Reference) -> Result<Value, String> {
            self.0 += 1;
            match reference.name.as_str() {
                "train" => Ok(json!({"spec": {"nodeName": "gpu-1"}})),
                "forbidden" => Err("403".to_owned()),
                _ => Ok(Value::Null),
            }
        }
    }

    async fn inspect(when: &str, node: &str, object: Value) -> (Option<Finding>, usize) {
        let resource = json!({"apiVersion": "events.k8s.io/v1", "kind": "Event"});
        let policy = json!({"name": "A", "resource": resource, "when": when, "node": node, "event": {}});
        let (policy, mut cluster) = (Policy::new(&serde_json::from_value(policy).unwrap()).unwrap(), Cluster(0));
        (policy.inspect(&object, &Entity::default(), &mut cluster).await, cluster.0)
    }

    #[tokio::test]
    async fn each_object_is_looked_up_once_and_only_if_it_is_needed() {
        let pod = "lookup('v1', 'Pod', resource.regarding.namespace, resource.regarding.name)";
        let when =
            format!("now - timestamp(resource.at) < duration('10m') && {pod} != null && has({pod}.spec.nodeName)");
        let node = format!("{pod}.spec.nodeName");
        let about = |name: &str, at: Timestamp| json!({"at": at, "regarding": {"namespace": "a", "name": name}});

        let (Some(Finding::Faulty(events)), 1) = inspect(&when, &node, about("train", Timestamp::now())).await else {
            panic!("no fault after one lookup")
        };
        assert_eq!((events[0].node_name.as_str(), Monitor::of(&events[0])), ("gpu-1", Some(Monitor::Objects)));
        assert_eq!(inspect(&when, &node, about("gone", Timestamp::now())).await, (None, 1));
        assert_eq!(inspect(&when, &node, about("train", Timestamp::UNIX_EPOCH)).await, (None, 0));
    }

    #[tokio::test]
    async fn a_failure_is_unknown_and_never_healthy() {
        for (when, node, words, requests) in [
            ("resource.absent", "'n'", "when: No such key", 0),
            ("true", "1", "node: the result is of type int", 0),
            ("lookup('v1', 'Pod', 'a', 'forbidden') == null && false", "'n'", "when: lookup: 403", 1),
            ("'abcdefghijk'.split('').all(x, lookup('v1', 'Pod', 'a', x) == null)", "'n'", "at most 8 objects", 8),
        ] {
            let (Some(Finding::Unknown { why, .. }), made) = inspect(when, node, json!({})).await else {
                panic!("{when}")
            };
            assert!(why.contains(words) && made == requests, "{why}, after {made} requests");
        }
    }
}
