{{/* The Secrets of the sinks that are on, by the folder below /etc/haulout in which each is mounted. */}}
{{- define "haulout.historySecrets" -}}
{{- with .Values.history -}}
{{- if .cloudEvents.url }}
cloudevents-ca: {{ .cloudEvents.caSecret | quote }}
cloudevents: {{ .cloudEvents.credentialsSecret | quote }}
{{- end }}
{{- if .grpc.url }}
grpc-ca: {{ .grpc.caSecret | quote }}
grpc: {{ .grpc.tokenSecret | quote }}
{{- end }}
postgres: {{ .postgres.secret | quote }}
{{- end -}}
{{- end -}}

{{- define "haulout.historyArgs" -}}
{{- with .Values.history -}}
- --incident-retention={{ .incidentRetention }}
- --max-incidents={{ int .maxIncidents }}
{{- with .nodeHistoryRetention }}
- --node-history-retention={{ . }}
{{- end }}
{{- with .maxNodeHistoryMiB }}
- --max-node-history-size={{ int . }}
{{- end }}
{{- with .clusterName }}
- {{ printf "--cluster-name=%s" . | quote }}
{{- end }}
{{- if .cloudEvents.url }}
{{- $_ := required "history.cloudEvents.url needs history.clusterName" .clusterName }}
{{- with .cloudEvents }}
- {{ printf "--cloudevents-url=%s" .url | quote }}
{{- range $key, $value := .metadata }}
- {{ printf "--cloudevents-metadata=%s=%s" $key $value | quote }}
{{- end }}
{{- if .caSecret }}
- --cloudevents-ca-file=/etc/haulout/cloudevents-ca/ca.crt
{{- end }}
{{- if or .tokenURL .clientID .credentialsSecret .scope }}
{{- if not (and .tokenURL .clientID .credentialsSecret) }}
{{- fail "OAuth2 needs all of history.cloudEvents.tokenURL, clientID and credentialsSecret" }}
{{- end }}
- {{ printf "--cloudevents-token-url=%s" .tokenURL | quote }}
- {{ printf "--cloudevents-client-id=%s" .clientID | quote }}
- --cloudevents-client-secret-file=/etc/haulout/cloudevents/client-secret
{{- with .scope }}
- {{ printf "--cloudevents-scope=%s" . | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if .grpc.url }}
- {{ printf "--grpc-sink-url=%s" .grpc.url | quote }}
{{- if .grpc.caSecret }}
- --grpc-sink-ca-file=/etc/haulout/grpc-ca/ca.crt
{{- end }}
{{- if .grpc.tokenSecret }}
- --grpc-sink-token-file=/etc/haulout/grpc/token
{{- end }}
{{- end }}
{{- if .postgres.secret }}
- --postgres-url-file=/etc/haulout/postgres/url
{{- end }}
{{- if .audit.enabled }}
- {{ printf "--audit-log=%s" .audit.path | quote }}
- --audit-log-max-size={{ int .audit.maxSize }}
- --audit-log-max-backups={{ int .audit.maxBackups }}
{{- if .audit.bodies }}
- --audit-log-bodies
{{- end }}
{{- end }}
{{- end -}}
{{- end -}}
