# One image serves the operator, the agent and work pods. Build it, push it, and name it here.
image:
  repository: haulout
  # The default is the chart's appVersion.
  tag: ""
  # Such as sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Secrets in the release's namespace, each as `name: ...`. They also cover package images.
imagePullSecrets: []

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
  # For a takeover: the namespace that NodeWright ran in, if it is not this one. Unset it before deleting that namespace.
  nodewrightNamespace: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  # In addition to cordons and Haulout's own taints.
  tolerations: []
  # The default spreads the replicas over nodes.
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

agent:
  enabled: true
  # The host folder of nvsentinel.sock, where NVSentinel's monitors look for it.
  socketDir: /var/run/nvsentinel
  # A host folder that survives a reboot.
  stateDir: /var/lib/haulout/agent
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

# An agent may write only its own node's NodeHealth, and a kubelet may not alter Haulout's annotations.
admissionPolicies:
  enabled: true
