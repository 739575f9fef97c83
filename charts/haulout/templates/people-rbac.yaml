{{- /* Roles for people, bound to nobody. Each has a ClusterRole, and a Role for the release's namespace. */ -}}
{{- $breakers := list -}}
{{- range .Values.responder.policies -}}
{{- $breakers = append $breakers (eq . "default" | ternary "circuit-breaker" (print "circuit-breaker-" .)) -}}
{{- end -}}
{{- range list "viewer" "responder" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "haulout.metadata" (list $ .) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  - apiGroups: [haulout.dev]
    resources: [fleetpolicies, hardwarerepairs, incidents, nodehealths, nodehistories, nodeholds, nodereports]
    verbs: [get, list, watch]
  - {apiGroups: [janitor.dgxc.nvidia.com], resources: [rebootnodes, terminatenodes, gpuresets], verbs: [get, list, watch]}
  - apiGroups: [nvsentinel.dgxc.nvidia.com]
    resources: [externalremediationrequests, maintenancerequests]
    verbs: [get, list, watch]
  - {apiGroups: [nvsentinel.nvidia.com], resources: [validationrequests], verbs: [get, list, watch]}
  - {apiGroups: [maintenance.nvidia.com], resources: [nodemaintenances], verbs: [get, list, watch]}
  - {apiGroups: [nodewright.nvidia.com], resources: [nodewrights, deploymentpolicies], verbs: [get, list, watch]}
  - {apiGroups: [skyhook.nvidia.com], resources: [skyhooks, deploymentpolicies], verbs: [get, list, watch]}
  # To see who leads, and whether NVSentinel or NodeWright is running.
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [list]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [haulout-operator], verbs: [get]}
  # For `haulout doctor`.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [haulout-uncordon]
    verbs: [get]
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  {{- if eq . "responder" }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  # A patch of the status restarts a stopped rollout.
  - {apiGroups: [nodewright.nvidia.com], resources: [nodewrights/status], verbs: [get, patch]}
  - {apiGroups: [skyhook.nvidia.com], resources: [skyhooks/status], verbs: [get, patch]}
  {{- if $.Values.admissionPolicies.enabled }}
  # To pause and resume. Without the admission policy, this would run any image as root.
  - {apiGroups: [nodewright.nvidia.com], resources: [nodewrights], verbs: [patch]}
  - {apiGroups: [skyhook.nvidia.com], resources: [skyhooks], verbs: [patch]}
  {{- end }}
  - {apiGroups: [haulout.dev], resources: [nodeholds, hardwarerepairs], verbs: [create, patch, delete]}
  # For `haulout report --clear`.
  - {apiGroups: [haulout.dev], resources: [nodereports], verbs: [create, patch]}
  - {apiGroups: [janitor.dgxc.nvidia.com], resources: [rebootnodes], verbs: [create, delete]}
  - {apiGroups: [nvsentinel.dgxc.nvidia.com], resources: [maintenancerequests], verbs: [create, delete]}
  - {apiGroups: [nvsentinel.nvidia.com], resources: [validationrequests], verbs: [create, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "haulout.namespacedMetadata" (list $ .) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  {{- if eq . "responder" }}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- /* A rule with no names would cover every ConfigMap. */}}
  {{- with $breakers }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ toJson . }}, verbs: [patch]}
  {{- end }}
  {{- end }}
{{- end }}
