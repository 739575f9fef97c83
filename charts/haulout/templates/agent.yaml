{{- if .Values.agent.enabled -}}
{{- $this := list . "agent" -}}
{{- $values := .Values.agent -}}
{{- /* Without the admission policy, the right to patch pods would let any node run its code on any other. */ -}}
{{- $annotates := and $values.hostAccess .Values.admissionPolicies.enabled $values.podResourcesSocket -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "haulout.namespacedMetadata" $this | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "haulout.selector" $this | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      {{- include "haulout.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "haulout.pod" $this | nindent 6 }}
      {{- if $values.hostAccess }}
      # To see which process calls the socket, and so refuse the host's own users.
      hostPID: true
      {{- end }}
      # Root owns the host folders. Without hostAccess it has no capabilities.
      securityContext: {runAsUser: 0, runAsGroup: 0}
      {{- with $values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - {{- include "haulout.container" $this | nindent 10 }}
          args:
            - agent
            - --socket=/run/nvsentinel/nvsentinel.sock
            - --state-dir=/var/lib/haulout/agent
            - --host-root=/host
            - {{ printf "--listen=%s:2112" .Values.listenAddress | quote }}
            - --namespace={{ .Release.Namespace }}
            - --journal-mib={{ int $values.journalMiB }}
            - --metadata-file=/var/lib/nvsentinel/gpu_metadata.json
            - {{ print "--pod-resources-socket=" ($annotates | default "") | quote }}
          ports:
            - {name: metrics, containerPort: 2112}
          volumeMounts:
            - {name: socket, mountPath: /run/nvsentinel}
            - {name: state, mountPath: /var/lib/haulout/agent}
            {{- if $values.hostAccess }}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: metadata, mountPath: /var/lib/nvsentinel}
            # Only so that the kubelet makes the folder. GPU probes lock it, below /host.
            - {name: locks, mountPath: /run/haulout, readOnly: true}
            {{- else }}
            - {name: boot-id, mountPath: /host/proc/sys/kernel/random/boot_id, readOnly: true}
            - {name: boot-time, mountPath: /host/proc/stat, readOnly: true}
            {{- end }}
            - {name: hub-token, mountPath: /var/run/secrets/haulout/hub, readOnly: true}
      volumes:
        - name: socket
          hostPath: {path: {{ $values.socketDir | quote }}, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ $values.stateDir | quote }}, type: DirectoryOrCreate}
        {{- if $values.hostAccess }}
        - name: host
          hostPath: {path: /}
        - name: metadata
          hostPath: {path: /var/lib/nvsentinel, type: DirectoryOrCreate}
        - name: locks
          hostPath: {path: /run/haulout, type: DirectoryOrCreate}
        {{- else }}
        - name: boot-id
          hostPath: {path: /proc/sys/kernel/random/boot_id}
        - name: boot-time
          hostPath: {path: /proc/stat}
        {{- end }}
        - name: hub-token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: hub.haulout.dev, expirationSeconds: 3600}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "haulout.namespacedMetadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "haulout.metadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # RBAC cannot say "its own node's". The admission policy does.
  - {apiGroups: [haulout.dev], resources: [nodehealths], verbs: [get, list, watch, create, update]}
  - {apiGroups: [haulout.dev], resources: [nodereports, fleetpolicies], verbs: [list, watch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- if $annotates }}
  # The admission policy leaves it one annotation, on its own node's pods.
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "haulout.metadata" $this | nindent 2 }}
{{ include "haulout.binding" $this }}
  kind: ClusterRole
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "haulout.namespacedMetadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [haulout-hub], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "haulout.namespacedMetadata" $this | nindent 2 }}
{{ include "haulout.binding" $this }}
  kind: Role
{{- end }}
