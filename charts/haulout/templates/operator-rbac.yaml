{{- $this := list . "operator" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "haulout.namespacedMetadata" $this | nindent 2 }}
  {{- with .Values.operator.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "haulout.metadata" $this | nindent 2 }}
rules:
  # A terminated node is deleted.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # For drains, and a policy's monitors. Some policies delete pods instead of evicting them. The patch gives notice.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [haulout.dev], resources: [fleetpolicies], verbs: [list, watch]}
  - {apiGroups: [haulout.dev], resources: [fleetpolicies/status], verbs: [update, patch]}
  - {apiGroups: [haulout.dev], resources: [nodehealths], verbs: [get, list, watch]}
  - {apiGroups: [haulout.dev], resources: [nodereports], verbs: [get, list, watch, create, update]}
  - {apiGroups: [haulout.dev], resources: [incidents], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [haulout.dev], resources: [nodehistories], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [haulout.dev], resources: [nodeholds, hardwarerepairs], verbs: [get, list, watch, delete]}
  - {apiGroups: [haulout.dev], resources: [nodeholds/status, hardwarerepairs/status], verbs: [update]}
  - {apiGroups: [nvsentinel.nvidia.com], resources: [validationrequests], verbs: [get, list, watch, delete]}
  - {apiGroups: [nvsentinel.nvidia.com], resources: [validationrequests/status], verbs: [update]}
  - apiGroups: [janitor.dgxc.nvidia.com]
    resources: [rebootnodes, terminatenodes, gpuresets]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [janitor.dgxc.nvidia.com]
    resources: [rebootnodes/status, terminatenodes/status, gpuresets/status]
    verbs: [update]
  - apiGroups: [nvsentinel.dgxc.nvidia.com]
    resources: [externalremediationrequests]
    verbs: [get, list, watch, create, delete]
  - {apiGroups: [nvsentinel.dgxc.nvidia.com], resources: [externalremediationrequests/status], verbs: [update]}
  # These patches are for finalizers, and for a policy's rollback. Changing an object's owners takes the right to delete it.
  - {apiGroups: [nvsentinel.dgxc.nvidia.com], resources: [maintenancerequests], verbs: [list, watch, patch]}
  - {apiGroups: [nvsentinel.dgxc.nvidia.com], resources: [maintenancerequests/status], verbs: [patch]}
  - {apiGroups: [maintenance.nvidia.com], resources: [nodemaintenances], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [maintenance.nvidia.com], resources: [nodemaintenances/status], verbs: [update]}
  - {apiGroups: [nodewright.nvidia.com], resources: [nodewrights], verbs: [list, watch, patch]}
  - {apiGroups: [nodewright.nvidia.com], resources: [nodewrights/status], verbs: [update]}
  - {apiGroups: [skyhook.nvidia.com], resources: [skyhooks], verbs: [list, watch, patch]}
  - {apiGroups: [skyhook.nvidia.com], resources: [skyhooks/status], verbs: [update]}
  - {apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com], resources: [deploymentpolicies], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [get, create, update]}
  # Its UID stands for the cluster in notifications, unless history.clusterName is set.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # To see whether NVSentinel's quarantine module or labeler, or NVIDIA's maintenance operator, is running.
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  # To tell those from a tenant's look-alikes.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [list]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- if .Values.hub.enabled }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- end }}
  # To see whether NodeWright's own operator is running.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [3c22c1ae.nvidia.com], verbs: [list, watch]}
  {{- with .Values.operator.extraRules }}
  {{- toYaml . | nindent 2 }}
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
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  # A validation test's figures are in its log.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
  # Providers' credentials, and the addresses for notifications.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [haulout], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "haulout.namespacedMetadata" $this | nindent 2 }}
{{ include "haulout.binding" $this }}
  kind: Role
{{- if not (has .Values.operator.nodewrightNamespace (list "" .Release.Namespace)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "haulout.metadata" $this | nindent 2 }}
  namespace: {{ .Values.operator.nodewrightNamespace | quote }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "haulout.metadata" $this | nindent 2 }}
  namespace: {{ .Values.operator.nodewrightNamespace | quote }}
{{ include "haulout.binding" $this }}
  kind: Role
{{- end }}
