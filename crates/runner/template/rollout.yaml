apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: @NAME@
spec:
  # Only nodes that you have labelled.
  nodeSelectors:
    matchLabels:
      example.com/@NAME@: "true"
  interruptionBudget:
    count: 1
  packages:
    @NAME@:
      image: example.com/packages/@NAME@
      version: 1.0.0
      uninstall:
        enabled: true
      configMap:
        message: |
          Hello from @NAME@.
