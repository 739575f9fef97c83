{{- if .Values.admissionPolicies.enabled -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "haulout.metadata" (list . "own-node") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [haulout.dev], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:haulout-agent'
  variables:
    # The API server takes this from the token, which the kubelet binds to its node.
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  validations:
    # Even where RBAC allows more kinds. A NodeReport has its node's name too.
    - expression: request.resource.resource == 'nodehealths'
      reason: Forbidden
      message: an agent may write no kind of Haulout's but NodeHealth
    - expression: variables.node != '' && variables.node == object.metadata.name
      reason: Forbidden
      message: an agent may write only its own node's NodeHealth
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "haulout.metadata" (list . "node-record") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A write to the status changes annotations too.
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: is-node
      expression: "'system:nodes' in request.userInfo.?groups.orValue([])"
  variables:
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: after
      expression: object.metadata.?annotations.orValue({})
    # Ours, and those of NodeWright and NVSentinel, which the operator takes over.
    - name: guarded
      expression: >-
        '^((haulout[.]dev|(nodewright|skyhook)[.]nvidia[.]com)/|quarantine(HealthEvent|dNode)|latestFaultRemediationState)'
  validations:
    - expression: >-
        variables.before.all(key, key in variables.after || !key.matches(variables.guarded)) &&
        variables.after.all(key, variables.after[?key] == variables.before[?key] || !key.matches(variables.guarded))
      reason: Forbidden
      message: a node may not alter an annotation under haulout.dev/, or one of NodeWright's or NVSentinel's
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "haulout.metadata" (list . "uncordon") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: is-held
      expression: "'haulout.dev/held-by' in oldObject.metadata.?annotations.orValue({})"
    # ServiceAccounts, kubelets and the control plane's own users. k3s and OpenShift call a person system:admin.
    - name: is-controller
      expression: >-
        request.userInfo.username.matches('^(system:|eks:|aksService$)') &&
        !(request.userInfo.username in {{ concat (list "system:admin" (printf "system:serviceaccount:%s:haulout-operator" .Release.Namespace)) .Values.admissionPolicies.people | toJson }})
  variables:
    - name: taints
      expression: oldObject.metadata.annotations[?'haulout.dev/held-taints'].orValue('').split(',')
  validations:
    - expression: >-
        (!oldObject.spec.?unschedulable.orValue(false) || object.spec.?unschedulable.orValue(false)) &&
        oldObject.spec.?taints.orValue([]).all(old, !(old.key in variables.taints) ||
          object.spec.?taints.orValue([]).exists(kept, kept.key == old.key && kept.effect == old.effect))
      reason: Forbidden
      messageExpression: >-
        'Haulout holds this node for ' + oldObject.metadata.annotations['haulout.dev/held-by'] +
        ', and only a person may release it. If this account acts for people, list it in admissionPolicies.people'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "haulout.metadata" (list . "rollout-spec") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com]
        apiVersions: ["*"]
        resources: [nodewrights, skyhooks]
        operations: [UPDATE]
  validations:
    # The operator rolls back when a policy asks. It makes the privileged pods in any case.
    - expression: >-
        object.?spec == oldObject.?spec ||
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:haulout-operator' ||
        authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed()
      reason: Forbidden
      message: a rollout runs its images as root, so changing its spec takes the right to create one
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "haulout.metadata" (list . "work-pods") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: is-node
      expression: "'system:nodes' in request.userInfo.?groups.orValue([])"
  validations:
    # A mirror pod could take the name of another node's work pod, and so hold up its repair. A node may already have
    # static pods in a system namespace, so there they stay allowed.
    - expression: request.namespace != '{{ .Release.Namespace }}' || request.namespace.startsWith('kube-')
      reason: Forbidden
      message: a node may not create pods in Haulout's namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "haulout.metadata" (list . "pod-devices") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:haulout-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: variables.node != '' && variables.node == oldObject.spec.?nodeName.orValue('')
      reason: Forbidden
      message: an agent may annotate only its own node's pods
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.before.all(key, key in variables.after) &&
        variables.after.all(key, key == 'dgxc.nvidia.com/devices' || variables.after[?key] == variables.before[?key])
      reason: Forbidden
      message: an agent may change nothing of a pod but the annotation dgxc.nvidia.com/devices
{{- range list "own-node" "node-record" "uncordon" "rollout-spec" "work-pods" "pod-devices" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "haulout.metadata" (list $ .) | nindent 2 }}
spec:
  policyName: haulout-{{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
