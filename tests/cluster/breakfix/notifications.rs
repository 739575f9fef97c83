//! A node that needs a person is told of, across a change of leader, to stand-ins on the loopback address.

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use haulout_sandbox::manifests::nodes;
use haulout_sandbox::{Kind, NAMESPACE};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Duration, Instant};

use crate::harness::Cluster;

const FAILING: &str = "NotificationsFailing";
/// In every address, and nowhere else.
const CREDENTIAL: &str = "T0KEN-0F-THE-H00K";
const RETRY_AFTER: u64 = 3;

/// The receiver, the time and the body of each request.
type Requests = watch::Sender<Vec<(String, Instant, Value)>>;

/// `broken` always fails, `hung` never answers, and `slack` asks for a pause the first time.
pub struct Receivers {
    url: String,
    requests: Requests,
    _server: JoinSet<std::io::Result<()>>,
}

async fn receive(State(requests): State<Requests>, Path(name): Path<String>, body: String) -> (StatusCode, HeaderMap) {
    let is_first = requests.borrow().iter().all(|(earlier, ..)| *earlier != name);
    requests.send_modify(|all| all.push((name.clone(), Instant::now(), serde_json::from_str(&body).unwrap())));
    match name.as_str() {
        "broken" => (StatusCode::INTERNAL_SERVER_ERROR, HeaderMap::new()),
        "hung" => std::future::pending().await,
        "slack" if is_first => (
            StatusCode::TOO_MANY_REQUESTS,
            HeaderMap::from_iter([(axum::http::header::RETRY_AFTER, RETRY_AFTER.into())]),
        ),
        _ => (StatusCode::OK, HeaderMap::new()),
    }
}

impl Receivers {
    pub async fn start() -> Result<Self> {
        let (listener, requests, mut server) =
            (TcpListener::bind("127.0.0.1:0").await?, Requests::default(), JoinSet::new());
        let url = format!("http://{}/{CREDENTIAL}", listener.local_addr()?);
        let routes = Router::new().route(&format!("/{CREDENTIAL}/{{name}}"), post(receive));
        server.spawn(axum::serve(listener, routes.with_state(requests.clone())).into_future());
        Ok(Self { url, requests, _server: server })
    }

    pub async fn point(&self, cluster: &Cluster, secret: &str, receiver: &str) -> Result<()> {
        let (metadata, url) = (json!({"name": secret, "namespace": NAMESPACE}), format!("{}/{receiver}", self.url));
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"url": url}});
        cluster.apply(&secret).await
    }

    fn got(&self, receiver: &str) -> Vec<(Instant, Value)> {
        let all = self.requests.borrow();
        all.iter().filter(|(name, ..)| name == receiver).map(|(_, at, body)| (*at, body.clone())).collect()
    }

    pub fn saying(&self, receiver: &str, text: &str) -> Vec<Value> {
        self.got(receiver).into_iter().map(|(_, body)| body).filter(|body| body.to_string().contains(text)).collect()
    }

    pub async fn until_told(&self, cluster: &Cluster, receiver: &str, text: &str) -> Result<Value> {
        cluster.wait_for(&format!("{receiver} is told {text:?}"), async || Ok(self.saying(receiver, text).pop())).await
    }

    pub async fn a_node_is_told_of_though_other_receivers_fail(&self, cluster: &Cluster, node: &str) -> Result<()> {
        let all = [("hung", "Webhook"), ("broken", "Webhook"), ("pager", "Webhook"), ("slack", "Slack")];
        for (name, _) in all {
            self.point(cluster, name, name).await?;
        }
        let notifications = all.map(|(secret, kind)| json!({"type": kind, "secret": secret}));
        let spec = |notifications: &[Value]| json!({"nodeSelector": nodes(&[node]), "faults": {"mode": "Quarantine"}, "notifications": notifications});
        cluster.apply_spec(Kind::FLEET_POLICY, node, spec(&notifications)).await?;
        cluster.report_edited(node, json!({"message": "<!channel> fell off"})).await?;

        let told = self.until_told(cluster, "pager", "<!channel> fell off").await?;
        let system = cluster.kubectl("get namespace kube-system -o jsonpath={.metadata.uid}").await?;
        assert_eq!([&told["cluster"], &told["problems"][0]["name"]], [&system, node], "{told}");
        assert_eq!(told["problems"][0]["command"], format!("haulout reboot {node}"));
        self.until_told(cluster, "slack", "&lt;!channel&gt; fell off").await?;
        let slack = self.got("slack");
        assert!(slack[1].0 - slack[0].0 >= Duration::from_secs(RETRY_AFTER));

        cluster.apply_spec(Kind::FLEET_POLICY, node, spec(&notifications[1..])).await?;
        let why = cluster.until_policy(node, FAILING, "True").await?;
        assert_eq!(why, "Webhook in the Secret broken: it answered 500 Internal Server Error");
        cluster.until_metric("haulout_policy_condition", &[("policy", node), ("condition", FAILING)], 1.0).await?;
        assert!(cluster.haulout_says("doctor -o json").await?.contains(&why));
        Ok(())
    }

    /// The operator has been restarted with `--cluster-name=prod-1`.
    pub async fn a_new_leader_tells_of_the_end_and_repeats_nothing(&self, cluster: &Cluster, node: &str) -> Result<()> {
        self.point(cluster, "broken", "mended").await?;
        self.until_told(cluster, "mended", "fell off").await?;
        cluster.until_policy(node, FAILING, "False").await?;
        cluster.recover(node).await?;
        for receiver in ["pager", "mended"] {
            let told = self.until_told(cluster, receiver, r#""ended":[{"#).await?;
            assert_eq!((&told["ended"], &told["open"]), (&json!([{"kind": "node", "name": node}]), &json!(0)));
        }
        let headline = format!("Cluster prod-1, pool {node}: node/{node} no longer needs a person");
        self.until_told(cluster, "slack", &headline).await?;
        assert_eq!(["pager", "slack"].map(|receiver| self.saying(receiver, "fell off").len()), [1, 1]);

        let mut shown =
            vec![cluster.metrics().await?, cluster.kubectl("get fleetpolicies,configmaps -A -o json").await?];
        for log in std::fs::read_dir(cluster.folder().join("logs"))? {
            shown.push(String::from_utf8_lossy(&std::fs::read(log?.path())?).into_owned());
        }
        assert!(shown.iter().any(|text| text.contains("cannot notify")));
        assert!(shown.iter().all(|text| !text.contains(CREDENTIAL)));
        Ok(())
    }
}
