apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: sysctl
spec:
  # Only nodes that you have labelled.
  nodeSelectors:
    matchLabels:
      example.com/sysctl: "true"
  interruptionBudget:
    count: 1
  packages:
    sysctl:
      image: example.com/packages/sysctl
      version: 1.0.0
      uninstall:
        enabled: true
      configMap:
        sysctl.conf: |
          net.core.somaxconn = 8192
          net.ipv4.tcp_keepalive_time = 600
