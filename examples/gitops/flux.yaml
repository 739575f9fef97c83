# For Flux 2.7 or later. Set the repository, the tag, the image and the path. See docs/tasks/gitops.md.
apiVersion: v1
kind: Namespace
metadata:
  name: haulout
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: haulout
  namespace: haulout
spec:
  interval: 1h
  url: https://git.example.com/haulout.git
  ref:
    tag: v0.1.0
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: haulout
  namespace: haulout
spec:
  interval: 10m
  releaseName: haulout
  chart:
    spec:
      chart: charts/haulout
      sourceRef: {kind: GitRepository, name: haulout}
  # By default Flux leaves CRDs as they are, and waits for the agent on every node, so one dead node fails the release.
  install:
    crds: CreateReplace
    disableWait: true
    strategy: {name: RetryOnFailure}
  upgrade:
    crds: CreateReplace
    disableWait: true
    strategy: {name: RetryOnFailure}
  values:
    image:
      repository: registry.example.com/haulout
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: haulout-fleet
  namespace: flux-system
spec:
  interval: 10m
  # It fails until the chart has installed or upgraded the CRDs.
  retryInterval: 1m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: fleet
  # Pruning a rollout can reboot its nodes.
  prune: false
  commonMetadata:
    annotations:
      # Otherwise Flux removes whatever kubectl has added, a pause included.
      kustomize.toolkit.fluxcd.io/ssa: Merge
  wait: true
  # Keep this short, although a rollout takes longer. A new commit is not applied until the wait has ended.
  timeout: 1m
  # Flux evaluates inProgress, failed and current in that order. Until an object has a status, they fail and Flux waits.
  healthCheckExprs:
    - apiVersion: haulout.dev/v1alpha1
      kind: FleetPolicy
      inProgress: >-
        !has(status.conditions) ||
        !status.conditions.exists(c, c.type == 'Accepted' && c.observedGeneration == metadata.generation)
      failed: status.conditions.exists(c, c.type == 'Accepted' && c.status == 'False')
      current: status.conditions.exists(c, c.type == 'Accepted' && c.status == 'True')
    # Flux first compares status.observedGeneration, which for a rollout moves only when it completes. So a rollout that
    # fails after it has once been complete is reported as a timeout.
    - apiVersion: nodewright.nvidia.com/v1alpha1
      kind: NodeWright
      inProgress: &unread >-
        !has(status.conditions) ||
        !status.conditions.exists(c, has(c.observedGeneration) && c.observedGeneration == metadata.generation)
      failed: &stuck >-
        status.conditions.exists(c, has(c.observedGeneration) && c.observedGeneration == metadata.generation &&
          (c.type in ['RivalOperator', 'Superseded'] || c.type == 'Ready' && c.reason in ['Erroring', 'Blocked']))
      current: &complete >-
        status.conditions.exists(c, c.type == 'Ready' && c.status == 'True' &&
          c.observedGeneration == metadata.generation)
    - apiVersion: skyhook.nvidia.com/v1alpha1
      kind: Skyhook
      inProgress: *unread
      failed: *stuck
      current: *complete
    - apiVersion: haulout.dev/v1alpha1
      kind: NodeHold
      failed: status.phase in ['Cancelled', 'NodeGone']
      current: status.phase in ['Held', 'Expired']
    - apiVersion: haulout.dev/v1alpha1
      kind: HardwareRepair
      failed: status.phase == 'Cancelled'
      current: status.phase == 'Succeeded' || status.phase == 'Parked' && !(has(spec.done) && spec.done)
