{{- /* GKE admits critical pods outside kube-system only where a quota names their class. */ -}}
{{- if contains "-gke" .Capabilities.KubeVersion.Version -}}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "haulout.namespacedMetadata" (list . "critical-pods") | nindent 2 }}
spec:
  hard: {pods: "1000000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
