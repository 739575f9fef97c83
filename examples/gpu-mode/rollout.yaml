apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: gpu-mode
spec:
  # Only nodes that you have labelled.
  nodeSelectors:
    matchLabels:
      example.com/gpu-mode: "true"
  interruptionBudget:
    count: 1
  packages:
    gpu-mode:
      image: example.com/packages/gpu-mode
      version: 1.0.0
      # The node is drained before apply, and rebooted after config.
      interrupt:
        type: reboot
      # The same for later edits of the key.
      configInterrupts:
        mig:
          type: reboot
      configMap:
        mig: enabled
