# One image serves the operator, the agent and work pods. A released chart names the released image. With the chart of
# a checkout, build the image, push it, and name it here.
image:
  repository: haulout
  # The default is the chart's appVersion.
  tag: ""
  # Such as sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Secrets in the release's namespace, each as `name: ...`. They also cover package images.
imagePullSecrets: []

# Where probes and metrics are served. Use "[::]" if a pod's first address is IPv6.
listenAddress: 0.0.0.0

# A filter in RUST_LOG's syntax.
logLevel: info

operator:
  replicas: 2
  # How long a standby waits for a silent leader.
  leaseDuration: 15s
  # How often a failed stage is tried again.
  stageRetries: 3
  # The time limit of a stage whose package sets none. 0s means none.
  stageTimeout: 1h
  # How long a RebootNode waits for a new boot ID.
  rebootTimeout: 25m
  # How long finished work pods are kept for their logs.
  keepSucceededPods: 1h
  keepFailedPods: 24h
  # Host folders. These are NodeWright's, so its flags and history are honoured.
  packageRoot: /var/lib/skyhook
  logRoot: /var/log/skyhook
  # Install every package again after a reboot that no rollout asked for.
  reapplyOnReboot: false
  # Keeps workloads off a node until its runtimeRequired rollouts are complete.
  runtimeRequiredTaint: nodewright.nvidia.com=runtime-required:NoSchedule
  # For all work pods. By default those on a drained node are system-node-critical, which a kubelet under disk or PID
  # pressure still admits, and the others have no class, so that they displace no job.
  workPriorityClassName: ""
  # For packages' images. By default one is pulled each time, unless containerSHA pins it.
  packagePullPolicy: ""
  # For a takeover: the namespace that NodeWright ran in, if it is not this one. Unset it before deleting that namespace.
  nodewrightNamespace: ""
  # Enough for 5,000 nodes. See docs/reference/performance.md.
  resources:
    requests: {cpu: 100m, memory: 224Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  # In addition to cordons and Haulout's own taints.
  tolerations: []
  # The default spreads the replicas over nodes, and prefers those without GPUs.
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  # For a cloud's workload identity: the pod's labels, its ServiceAccount's annotations, and variables and files.
  podLabels: {}
  serviceAccountAnnotations: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  # The audience of the token for a provider plug-in, at /var/run/secrets/haulout/plugin/token. "" mounts none.
  pluginTokenAudience: nvsentinel-csp-provider
  # More rules for the operator's ClusterRole, for the kinds that a FleetPolicy's repairs or custom drain create, or
  # that its monitors read.
  extraRules: []

# Where agents reach the leader, at its pod's address. Reports about other nodes and the export of events need it.
hub:
  enabled: true
  port: 50051
  # Each of these may have any node cordoned, drained and rebooted. NVSentinel allows the following without being told.
  # Here, list those that you run:
  #   - system:serviceaccount:nvsentinel:csp-health-monitor
  #   - system:serviceaccount:nvsentinel:kubernetes-object-monitor
  #   - system:serviceaccount:nvsentinel:slurm-drain-monitor
  #   - system:serviceaccount:nvsentinel:health-events-analyzer
  #   - system:serviceaccount:nvsentinel:lifecycle-manager
  crossNodeServiceAccounts: []

# Each Secret named here is in the release's namespace, and is mounted as files.
history:
  # Names this cluster in notifications and in what is exported. CloudEvents need it.
  clusterName: ""
  # Send a token, a client secret or a notification over http://, though whoever is on the path can read it.
  allowInsecureCredentials: false
  # Closed Incidents are deleted after this long, or beyond this many.
  incidentRetention: 1680h
  maxIncidents: 10000
  # Ended NodeHistories are deleted after this long, or oldest first beyond this size. They take that room in etcd.
  nodeHistoryRetention: 1680h
  maxNodeHistoryMiB: 512
  cloudEvents:
    url: ""
    # Added to each event's data.metadata.
    metadata: {}
    # Has ca.crt, to trust instead of the system's certificates.
    caSecret: ""
    # OAuth2 client credentials. The Secret has the key client-secret.
    tokenURL: ""
    clientID: ""
    credentialsSecret: ""
    scope: ""
  grpc:
    # http://HOST:PORT, or https:// for TLS.
    url: ""
    # Has ca.crt.
    caSecret: ""
    # Has a Bearer token under the key token.
    tokenSecret: ""
  postgres:
    # Has a postgresql:// URL under the key url. Its other keys, such as a ca.crt, appear in /etc/haulout/postgres.
    secret: ""
  audit:
    enabled: false
    # "-" is standard output. A file needs a writable volume from operator.extraVolumes.
    path: "-"
    bodies: false
    # A file is rotated at this many MiB, and this many old ones are kept.
    maxSize: 100
    maxBackups: 7
  traces:
    # An OTLP/HTTP collector, such as http://collector.monitoring:4318. Other OTEL_ variables go in operator.extraEnv.
    endpoint: ""

agent:
  enabled: true
  # The host folder of nvsentinel.sock, where NVSentinel's monitors look for it.
  socketDir: /var/run/nvsentinel
  # A host folder that survives a reboot.
  stateDir: /var/lib/haulout/agent
  # How much of it the journal of events may take. It bounds how long a sink may be down without missing any.
  journalMiB: 64
  # The built-in monitors need a privileged container, with the host's files mounted read-only. With false the agent
  # has no capabilities, and takes faults only from outside monitors.
  hostAccess: true
  # Where the agent asks the kubelet which GPUs each pod has, to annotate the pod for partial drains. That needs
  # hostAccess and admissionPolicies. With "" the agent has no rights on pods.
  podResourcesSocket: /var/lib/kubelet/pod-resources/kubelet.sock
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  # A faulty node needs its agent, whatever it has been tainted with.
  tolerations:
    - operator: Exists
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

# Only a person may release a node that Haulout holds. Changing a rollout's spec takes the right to create one. An agent
# may write only its own node's NodeHealth and one annotation on that node's pods, and a kubelet may not alter Haulout's
# annotations.
admissionPolicies:
  enabled: true
  # ServiceAccounts whose uncordon counts as a person's, such as system:serviceaccount:ops:chat-bot.
  people: []

# Checks a pod's GPUs before its job starts. It needs MutatingAdmissionPolicy, which Kubernetes serves by default from
# 1.36. See docs/tasks/check-before-a-job.md.
preflight:
  enabled: false
  # The default selects namespaces with the label nvsentinel.nvidia.com/preflight=enabled.
  namespaceSelector: {}
  # A pod is checked if a container asks for one of these.
  gpuResourceNames: [nvidia.com/gpu]
  # A check gets as many of these, and of the GPUs, as the pod's containers have together.
  networkResourceNames: [nvidia.com/mlnxnics]
  # append or prepend: after the pod's own init containers, or before them.
  initContainerPlacement: append
  # Each name starts with preflight-. An entry takes image, imagePullPolicy, command, args, env, resources and
  # securityContext, but no volumes. With `defaultEnabled: false` it runs only for a pod that names it.
  # Without resources it gets those of the pod's first container with GPUs, so that the pod does not grow. Without a
  # securityContext it runs as user 65532 and passes Pod Security's `restricted`; on OpenShift, give one without a user.
  initContainers:
    # This one needs no image. It runs `haulout load-test --duration 10s --shared --termination-log`.
    - name: preflight-built-in
  # Added to checked pods, each as `name: ...`. The Secrets must be in those pods' namespaces.
  imagePullSecrets: []

# Only the agents may reach the hub.
networkPolicy:
  enabled: true
  # Who may reach the metrics ports, as a NetworkPolicy's peers. The default is everybody.
  metricsFrom: []

# The roles haulout-viewer and haulout-responder are for people, and are bound to nobody.
responder:
  # The FleetPolicies whose circuit breaker a responder may reset.
  policies: [default]

# Each part is made in the release's namespace, unless it names another. Its labels are for whatever selects it, such as
# `release: NAME` for kube-prometheus-stack. The alerts and the dashboard are also plain files, in monitoring/.
monitoring:
  # One for the operator and one for the agents. They need the Prometheus operator's CRDs.
  podMonitors:
    enabled: false
    namespace: ""
    labels: {}
    annotations: {}
    # The alerts need 2m or less. "" is Prometheus's own.
    interval: 30s
  # A PrometheusRule, which needs the same CRDs.
  alerts:
    enabled: false
    namespace: ""
    labels: {}
    annotations: {}
    # Where you publish docs/runbook.md. Each alert links to its entry there. With "" the link is that relative path.
    runbookURL: ""
    # Added to every alert, for routing.
    alertLabels: {}
    # The names of alerts to leave out.
    disabled: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}
