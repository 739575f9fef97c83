{{- if .Values.preflight.enabled -}}
{{- $values := .Values.preflight -}}
{{- $defaults := list -}}
{{- range $values.initContainers -}}
{{- if dig "defaultEnabled" true . }}{{ $defaults = append $defaults .name }}{{ end -}}
{{- end -}}
{{- $labelled := dict "matchLabels" (dict "nvsentinel.nvidia.com/preflight" "enabled") -}}
{{- $position := ternary "string(at)" "'-'" (eq $values.initContainerPlacement "prepend") -}}
apiVersion: {{ include "haulout.preflight.apiVersion" . }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "haulout.metadata" (list . "preflight") | nindent 2 }}
spec:
  # A job matters more than its check.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      {{- $values.namespaceSelector | default $labelled | toYaml | nindent 6 }}
    # A failed check starts Haulout's own tests, which must not start more.
    objectSelector:
      matchExpressions: [{key: haulout.dev/action, operator: DoesNotExist}]
  matchConditions:
    # The kubelet runs a static pod from its file, whatever the mirror says.
    - name: can-run-checks
      expression: >-
        !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() &&
        object.spec.?os.?name.orValue('linux') == 'linux'
  variables:
    - name: checks
      expression: {{ include "haulout.preflight.checks" . | quote }}
    - name: gpuContainers
      expression: >-
        object.spec.containers.filter(c, {{ toJson $values.gpuResourceNames }}.exists(name,
          quantity(c.?resources.?limits[?name].orValue('0')).isGreaterThan(quantity('0'))))
    - name: asked
      expression: >-
        object.metadata.?annotations[?'nvsentinel.nvidia.com/preflight-checks'].orValue('{{ join "," $defaults }}')
          .split(',').map(name, name.trim())
    - name: existing
      expression: object.spec.?initContainers.orValue([])
    # The API server refuses a pod that has a name twice.
    - name: chosen
      expression: >-
        variables.asked.transformList(at, name,
          name in variables.checks && variables.asked.indexOf(name) == at &&
          !(variables.existing + object.spec.containers).exists(c, c.name == name),
          variables.checks[name])
    # The kubelet hands an init container's devices on to the others, so with their sum it tests what the job gets.
    - name: devices
      expression: >-
        {{ concat $values.gpuResourceNames $values.networkResourceNames | uniq | toJson }}.transformMapEntry(at, name, {
          name: object.spec.containers.map(c, quantity(c.?resources.?limits[?name].orValue('0')).asInteger()).sum()
        }).transformMap(name, count, count > 0, string(count))
    # With a container's own CPU and memory, the pod keeps its size and its QoS class, and so passes the same
    # ResourceQuota and LimitRange.
    - name: resources
      expression: >-
        variables.chosen.map(check, size(check.resources) > 0 ? check.resources : variables.gpuContainers[0].resources)
          .map(given, ['limits', 'requests'].transformMapEntry(at, side, {
            side: (given[?side].orValue({}).map(name, name).filter(name, !(name in variables.devices)) +
                variables.devices.map(name, name))
              .transformMapEntry(at, name, {
                name: name in variables.devices ? dyn(variables.devices[name]) : given[side][name]
              })
          }))
    - name: env
      expression: >-
        [dyn({'name': dyn('NODE_NAME'), 'valueFrom': dyn({'fieldRef': {'fieldPath': 'spec.nodeName'}})})] +
        variables.gpuContainers[0].?env.orValue([]).filter(it, it.name.startsWith('NCCL_'))
    - name: containers
      expression: >-
        variables.chosen.transformList(at, check, check.transformMap(field, value,
          field == 'resources' ? dyn(variables.resources[at]) :
          field == 'env' ? dyn(variables.env.filter(it, !value.exists(own, own.name == it.name)) + value) :
          value))
    - name: secrets
      expression: >-
        {{ include "haulout.cel" $values.imagePullSecrets }}
          .filter(secret, !object.spec.?imagePullSecrets.orValue([]).exists(it, it.?name.orValue('') == secret.name))
  mutations:
    # One patch, so that a pod gets all of it or none.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.gpuContainers) == 0 || size(variables.chosen) == 0 ? [] :
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}]) +
          variables.containers.transformList(at, container, JSONPatch{
            op: 'add',
            path: '/spec/initContainers/' + {{ $position }},
            value: container
          }) +
          (has(object.spec.imagePullSecrets) ? [] : [JSONPatch{op: 'add', path: '/spec/imagePullSecrets', value: []}]) +
          variables.secrets.map(secret, JSONPatch{op: 'add', path: '/spec/imagePullSecrets/-', value: secret}) +
          (has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
          [JSONPatch{op: 'add', path: '/metadata/labels/haulout.dev~1preflight', value: 'true'}]
---
apiVersion: {{ include "haulout.preflight.apiVersion" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "haulout.metadata" (list . "preflight") | nindent 2 }}
spec:
  policyName: haulout-preflight
{{- end }}
