{{- if .Values.networkPolicy.enabled }}
{{- range list "operator" "agent" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "haulout.namespacedMetadata" (list $ .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "haulout.selector" (list $ .) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if and (eq . "operator") $.Values.hub.enabled }}
    - ports: [{port: hub}]
      from:
        - podSelector:
            matchLabels:
              {{- include "haulout.selector" (list $ "agent") | nindent 14 }}
    {{- end }}
{{- end }}
{{- end }}
