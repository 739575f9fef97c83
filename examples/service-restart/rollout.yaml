apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: service-restart
spec:
  # Only nodes that you have labelled.
  nodeSelectors:
    matchLabels:
      example.com/service-restart: "true"
  interruptionBudget:
    count: 1
  packages:
    service-restart:
      image: example.com/packages/service-restart
      version: 1.0.0
      # The node is drained first. This covers install and uninstall.
      interrupt:
        type: service
        services: [containerd]
      # This covers later edits of the key.
      configInterrupts:
        containerd.conf:
          type: service
          services: [containerd]
      uninstall:
        enabled: true
      configMap:
        containerd.conf: |
          [Service]
          LimitMEMLOCK=infinity
