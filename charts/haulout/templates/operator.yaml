{{- $this := list . "operator" -}}
{{- $values := .Values.operator -}}
{{- $secrets := include "haulout.historySecrets" . | fromYaml -}}
{{- with .Values.history -}}
{{- if and (not $.Values.hub.enabled) (or $.Values.hub.crossNodeServiceAccounts .grpc.url) -}}
{{- fail "hub.crossNodeServiceAccounts and history.grpc.url need hub.enabled" -}}
{{- end -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "haulout.namespacedMetadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "haulout.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "haulout.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "haulout.pod" $this | nindent 6 }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      # The operator must be able to run on a node that only it can release.
      tolerations:
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: haulout.dev/finishing, operator: Exists}
        - {key: nodewright.nvidia.com, operator: Exists}
        - {key: skyhook.nvidia.com, operator: Exists}
        {{- with regexFind "^[^=:]+" $values.runtimeRequiredTaint }}
        {{- if ne . "nodewright.nvidia.com" }}
        - {key: {{ . | quote }}, operator: Exists}
        {{- end }}
        {{- end }}
        {{- with $values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with $values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey $values.affinity "nodeAffinity") }}
        # Root on a replica's node has its token, so it keeps away from the GPU nodes that tenants use.
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
                  - {key: feature.node.kubernetes.io/pci-10de.present, operator: NotIn, values: ["true"]}
                  - {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}
        {{- end }}
        {{- if not (hasKey $values.affinity "podAntiAffinity") }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "haulout.selector" $this | nindent 20 }}
        {{- end }}
      containers:
        - {{- include "haulout.container" $this | nindent 10 }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            - {{ printf "--listen=%s:8080" .Values.listenAddress | quote }}
            - {{ printf "--image=%s" (include "haulout.image" .) | quote }}
            {{- range .Values.imagePullSecrets }}
            - {{ printf "--image-pull-secret=%s" .name | quote }}
            {{- end }}
            - --lease-duration={{ $values.leaseDuration }}
            - --stage-retries={{ $values.stageRetries }}
            - --stage-timeout={{ $values.stageTimeout }}
            - --reboot-timeout={{ $values.rebootTimeout }}
            - --keep-succeeded-pods={{ $values.keepSucceededPods }}
            - --keep-failed-pods={{ $values.keepFailedPods }}
            - {{ printf "--package-root=%s" $values.packageRoot | quote }}
            - {{ printf "--log-root=%s" $values.logRoot | quote }}
            - {{ printf "--runtime-required-taint=%s" $values.runtimeRequiredTaint | quote }}
            {{- if $values.reapplyOnReboot }}
            - --reapply-on-reboot
            {{- end }}
            {{- if .Values.preflight.enabled }}
            - --preflight
            {{- end }}
            {{- with $values.workPriorityClassName }}
            - {{ printf "--work-priority-class=%s" . | quote }}
            {{- end }}
            {{- with $values.packagePullPolicy }}
            - --package-pull-policy={{ . }}
            {{- end }}
            {{- if .Values.history.allowInsecureCredentials }}
            - --allow-insecure-credentials
            {{- end }}
            {{- with $values.nodewrightNamespace }}
            - {{ printf "--nodewright-namespace=%s" . | quote }}
            {{- end }}
            {{- if .Values.hub.enabled }}
            - --hub-listen=0.0.0.0:{{ int .Values.hub.port }}
            {{- range .Values.hub.crossNodeServiceAccounts }}
            - {{ printf "--cross-node-service-account=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- include "haulout.historyArgs" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if .Values.hub.enabled }}
            - {name: hub, containerPort: {{ int .Values.hub.port }}}
            {{- end }}
          volumeMounts:
            {{- if $values.pluginTokenAudience }}
            - {name: plugin-token, mountPath: /var/run/secrets/haulout/plugin, readOnly: true}
            {{- end }}
            {{- range $folder, $secret := $secrets }}
            {{- if $secret }}
            - {name: history-{{ $folder }}, mountPath: /etc/haulout/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- with $values.pluginTokenAudience }}
        - name: plugin-token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: {{ . | quote }}, expirationSeconds: 3600}
        {{- end }}
        {{- range $folder, $secret := $secrets }}
        {{- if $secret }}
        - name: history-{{ $folder }}
          secret: {secretName: {{ $secret | quote }}}
        {{- end }}
        {{- end }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "haulout.namespacedMetadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "haulout.selector" $this | nindent 6 }}
