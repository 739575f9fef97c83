//! Real etcd, API server, controller-manager and scheduler, on loopback.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use kube::Client;
use kube::api::{Patch, PatchParams, ValidationDirective};
use kube::core::Request;
use serde_json::{Value, json};

use crate::binaries::program;
use crate::object::{Kind, Object, api_for};
use crate::pki::{Authority, Identity};
use crate::port::Port;
use crate::process::{Launcher, Process, Scratch};
use crate::{audit, manifests};

/// The first address of the Service range, where pods expect the API server.
pub(crate) const SERVICE_ADDRESS: &str = "10.96.0.1";

/// The API server reaches kubelets only through an HTTP proxy on this socket, so never over the machine's network.
pub(crate) const EGRESS_SOCKET: &str = "egress.sock";

/// Those that a pod, a drain or a reboot can involve. Each further one adds to every sandbox's start.
const CONTROLLERS: [&str; 12] = [
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "node-lifecycle-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "taint-eviction-controller",
];

/// Whether the control plane is tuned for a few nodes and a short life, as it is unless a benchmark asks otherwise.
fn is_small() -> bool {
    env::var_os("HAULOUT_SANDBOX_LARGE").is_none_or(|value| value.is_empty())
}

/// A control plane with no nodes. Dropping it ends its processes and removes its folder.
pub struct ControlPlane {
    kubectl: PathBuf,
    authority: Authority,
    url: String,
    admin: Identity,
    /// By name.
    processes: Mutex<BTreeMap<&'static str, Process>>,
    /// The API server's, then etcd's.
    ports: [Port; 3],
    scratch: Scratch,
}

impl ControlPlane {
    /// Starts a control plane that serves the custom resources defined by `crds`.
    pub async fn start(crds: &[Value]) -> Result<Self> {
        crate::choose_crypto_provider();
        let kubectl = program("kubectl").await?;
        let scratch = Scratch::create()?;
        let authority = Authority::create(&scratch.launcher().folder().join("pki"))?;
        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let [api, etcd, peer] = ports.each_ref().map(|port| port.address);
        let url = format!("https://{api}");
        let admin = authority.identity(&url, "admin", "system:masters")?;
        let plane = Self { kubectl, authority, url, admin, processes: Mutex::default(), ports, scratch };

        let (etcd, peer) = (format!("http://{etcd}"), format!("http://{peer}"));
        let started = async {
            plane.launch("etcd", plane.etcd(&etcd, &peer).await?)?;
            fs::write(plane.audit_log(), "")?;
            plane.restart_api_server().await?;
            // Before the garbage collector, which looks for new kinds only every 30 s.
            plane.install(crds).await?;
            plane.launch("kube-controller-manager", plane.controller_manager(&CONTROLLERS).await?)?;
            plane.launch("kube-scheduler", plane.controller(&program("kube-scheduler").await?))
        };
        match started.await {
            Ok(()) => Ok(plane),
            Err(error) => Err(anyhow!("the control plane did not start: {error:#}\n{}", plane.launcher().log_tails())),
        }
    }

    /// Ends the API server with SIGKILL, starts another on the same etcd, and waits until that is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.launch("kube-apiserver", self.api_server().await?)?;
        self.wait_until_ready().await
    }

    pub fn api_server_process_id(&self) -> u32 {
        self.processes.lock().unwrap()["kube-apiserver"].id()
    }

    pub(crate) fn stop_controllers(&self) {
        self.processes.lock().unwrap().retain(|name, _| !["kube-controller-manager", "kube-scheduler"].contains(name));
    }

    /// Runs the garbage collector in place of all the controller-manager's controllers.
    pub async fn only_collect_garbage(&self) -> Result<()> {
        self.launch("kube-controller-manager", self.controller_manager(&["garbage-collector-controller"]).await?)
    }

    /// Fails if a child process has died. Every wait checks this.
    pub fn ensure_running(&self) -> Result<()> {
        self.launcher().ensure_running()
    }

    /// A client that may do anything.
    pub fn client(&self) -> Client {
        self.admin.client.clone()
    }

    /// The same rights as [`client`](Self::client), for other programs.
    pub fn kubeconfig(&self) -> &Path {
        &self.admin.kubeconfig
    }

    pub fn kubectl_path(&self) -> &Path {
        &self.kubectl
    }

    /// Holds all state, and a log of each process under `logs/`.
    pub fn folder(&self) -> &Path {
        self.launcher().folder()
    }

    /// Issues credentials. What they allow is up to RBAC and the Node authorizer.
    pub fn identity(&self, user: &str, group: &str) -> Result<Identity> {
        self.authority.identity(&self.url, user, group)
    }

    /// A client that has only a ServiceAccount's token.
    pub fn client_with_token(&self, token: &str) -> Result<Client> {
        self.authority.client(&self.url, json!({"token": token}))
    }

    /// Runs the real kubectl with `arguments`, split at white space, and returns what it prints.
    pub async fn kubectl(&self, arguments: &str) -> Result<String> {
        let mut command = self.launcher().command(self.kubectl_path());
        command.env("KUBECONFIG", self.kubeconfig()).args(arguments.split_whitespace());
        output(command).await.with_context(|| format!("kubectl {arguments}"))
    }

    /// Runs the real helm, and returns what it prints. It runs in the sandbox's folder, so paths must be absolute.
    pub async fn helm(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.launcher().command(&program("helm").await?);
        command.env("KUBECONFIG", self.kubeconfig()).args(arguments);
        output(command).await.with_context(|| format!("helm {}", arguments.join(" ")))
    }

    /// Applies a manifest on the server, refusing unknown fields. One of a namespaced kind must name its namespace.
    pub async fn apply(&self, manifest: &Value) -> Result<()> {
        let manifest = Object::from(manifest.clone());
        let (kind, name) = (manifest.text("/kind"), manifest.name());
        let api = api_for(self.client(), manifest.text("/apiVersion"), kind, manifest.namespace())?;
        let params = PatchParams::apply("sandbox").force().validation(ValidationDirective::Strict);
        let applied = api.patch(name, &params, &Patch::Apply(&*manifest)).await;
        applied.map(drop).with_context(|| format!("cannot apply {kind} {name}"))
    }

    /// Applies an [object](manifests::object) that has only a name and a spec.
    pub async fn apply_spec(&self, kind: Kind, name: &str, spec: Value) -> Result<()> {
        self.apply(&manifests::object(kind, name, spec)).await
    }

    /// Reads an object, which must exist.
    pub async fn get(&self, kind: Kind, name: &str) -> Result<Object> {
        self.find(kind, name).await?.with_context(|| format!("there is no {kind} {name}"))
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Result<Option<Object>> {
        let found = kind.api(self.client()).get_opt(name).await;
        found.with_context(|| format!("cannot get {kind} {name}"))?.map(Object::try_from).transpose()
    }

    pub async fn list(&self, kind: Kind) -> Result<Vec<Object>> {
        let list = kind.api(self.client()).list(&Default::default()).await;
        list.with_context(|| format!("cannot list every {kind}"))?.into_iter().map(Object::try_from).collect()
    }

    pub(crate) fn launcher(&self) -> &Launcher {
        self.scratch.launcher()
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.ports[0].address
    }

    pub(crate) fn audit_log(&self) -> PathBuf {
        self.folder().join("audit.log")
    }

    /// Kills any process that had this name.
    fn launch(&self, name: &'static str, mut command: Command) -> Result<()> {
        // These processes are small and short-lived: spend memory to save CPU. A benchmark's are not, hence the limit.
        command.env("GOGC", "400").env("GOMEMLIMIT", "8GiB");
        if is_small() {
            command.env("GOMAXPROCS", "1").env("GODEBUG", "memprofilerate=0");
        }
        let mut processes = self.processes.lock().unwrap();
        processes.remove(name);
        processes.insert(name, self.launcher().spawn(name, &mut command)?);
        Ok(())
    }

    async fn etcd(&self, url: &str, peer_url: &str) -> Result<Command> {
        let mut command = self.launcher().command(&program("etcd").await?);
        command
            .args(["--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap", "--log-level=warn"])
            // A lone member waits out an election before it serves.
            .args(["--heartbeat-interval=20", "--election-timeout=100"])
            // etcd 3.4.16 cannot report progress on request, which stalls lists of a quiet resource.
            .env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "1s")
            .args(["--listen-client-urls", url, "--advertise-client-urls", url])
            .args(["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url])
            .arg(format!("--initial-cluster=default={peer_url}"));
        Ok(command)
    }

    async fn api_server(&self) -> Result<Command> {
        let (port, etcd) = (self.address().port(), self.ports[1].address);
        fs::write(self.folder().join("audit-policy.json"), audit::policy().to_string())?;
        let proxy = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": EGRESS_SOCKET}}});
        let egress = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": proxy}],
        });
        fs::write(self.folder().join("egress.json"), egress.to_string())?;
        let mut command = self.launcher().command(&program("kube-apiserver").await?);
        command.arg(format!("--etcd-servers=http://{etcd}")).arg(format!("--secure-port={port}")).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--tls-cert-file=pki/server.crt",
            "--tls-private-key-file=pki/server.key",
            "--client-ca-file=pki/ca.crt",
            "--kubelet-client-certificate=pki/admin.crt",
            "--kubelet-client-key=pki/admin.key",
            "--kubelet-preferred-address-types=InternalIP",
            "--egress-selector-config-file=egress.json",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=pki/sa.pub",
            "--service-account-signing-key-file=pki/sa.key",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            // For the chart's preflight. Kubernetes serves it by default from 1.36.
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            "--allow-privileged",
            "--enable-priority-and-fairness=false",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
        ]);
        if is_small() {
            // Filling a cache of each kind is a good part of a start. With none, and with all history kept, a watch
            // also resumes from any revision, so the timeline has no gap when the API server restarts.
            command.args(["--watch-cache=false", "--etcd-compaction-interval=0"]);
        }
        Ok(command)
    }

    async fn controller_manager(&self, controllers: &[&str]) -> Result<Command> {
        let mut command = self.controller(&program("kube-controller-manager").await?);
        command.arg(format!("--controllers={}", controllers.join(","))).args([
            "--root-ca-file=pki/ca.crt",
            // Simulated reboots are quick, and the not-ready taint should not linger after one.
            "--node-monitor-period=500ms",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]);
        Ok(command)
    }

    fn controller(&self, program: &Path) -> Command {
        let mut command = self.launcher().command(program);
        command.arg("--kubeconfig").arg(self.kubeconfig()).args(["--leader-elect=false", "--secure-port=0"]);
        command
    }

    async fn wait_until_ready(&self) -> Result<()> {
        let mut last = None;
        let ready = async || {
            let mut request = Request::new("").get("readyz", &Default::default())?;
            // These two fail on a busy machine, and the others cannot pass without etcd.
            *request.uri_mut() = "/readyz?exclude=etcd&exclude=etcd-readiness".parse()?;
            last = self.client().request_text(request).await.err();
            Ok(last.is_none().then_some(()))
        };
        let ready = self.launcher().poll("the API server is ready", ready).await;
        ready.with_context(|| format!("its last answer was {last:?}"))
    }

    async fn install(&self, crds: &[Value]) -> Result<()> {
        for crd in crds {
            self.apply(crd).await?;
        }
        for crd in crds {
            let name = crd["metadata"]["name"].as_str().unwrap_or_default();
            let established = async || Ok(self.get(Kind::CRD, name).await?.is("Established").then_some(()));
            self.launcher().poll(&format!("CRD {name} is established"), established).await?;
        }
        Ok(())
    }
}

/// Runs a command to its end, and returns what it prints.
pub(crate) async fn output(command: Command) -> Result<String> {
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}
