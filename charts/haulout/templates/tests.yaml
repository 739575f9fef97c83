# Gives each pod of a test that spans nodes a name in DNS. They must find each other before any is ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "haulout.namespacedMetadata" (list . "tests") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    haulout.dev/action: validate
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "haulout.metadata" (list . "idle-test") | nindent 2 }}
description: Haulout's tests of idle nodes, which give way to any other pod.
value: -1000000000
preemptionPolicy: Never
