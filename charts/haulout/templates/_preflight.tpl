{{/* Without a cluster Helm lists no kinds, not even Pod, and only the version is known. */}}
{{- define "haulout.preflight.apiVersion" -}}
{{- $group := "admissionregistration.k8s.io" -}}
{{- $served := .Capabilities.APIVersions -}}
{{- $version := .Capabilities.KubeVersion.Version -}}
{{- $guess := ternary "0.0.0" $version ($served.Has "v1/Pod") -}}
{{- if or ($served.Has (print $group "/v1/MutatingAdmissionPolicy")) (semverCompare ">=1.36.0-0" $guess) -}}
{{ $group }}/v1
{{- else if or ($served.Has (print $group "/v1beta1/MutatingAdmissionPolicy")) (semverCompare ">=1.34.0-0" $guess) -}}
{{ $group }}/v1beta1
{{- else -}}
{{- fail (print
  "preflight.enabled: Kubernetes " $version " does not serve MutatingAdmissionPolicy here. Use 1.36, or start the API "
  "server of 1.34 or 1.35 with --feature-gates=MutatingAdmissionPolicy=true --runtime-config=" $group "/v1beta1=true, "
  "or set preflight.enabled=false. With `helm template`, pass your cluster's --kube-version") -}}
{{- end -}}
{{- end -}}

{{/* Any value as a CEL literal. CEL refuses a map or a list of mixed types, unless each member is dyn. */}}
{{- define "haulout.cel" -}}
{{- $members := list -}}
{{- if kindIs "map" . -}}
{{- range $key, $value := . -}}
{{- $members = append $members (printf "%s: %s" (toJson $key) (include "haulout.cel" $value)) -}}
{{- end -}}
dyn({ {{- join ", " $members -}} })
{{- else if kindIs "slice" . -}}
{{- range . }}{{ $members = append $members (include "haulout.cel" .) }}{{ end -}}
dyn([{{ join ", " $members }}])
{{- else -}}
dyn({{ toJson . }})
{{- end -}}
{{- end -}}

{{/* This passes Pod Security's `restricted`. It names a user, because runAsNonRoot fails in a pod that names root. */}}
{{- define "haulout.preflight.defaults" -}}
env: []
resources: {}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "haulout.preflight.builtIn" -}}
image: {{ include "haulout.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
# A pod cannot tell whether its GPUs are shared with another's.
args: [load-test, --duration, 10s, --shared, --termination-log]
env:
  - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
  # Where GKE mounts the driver's libraries.
  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
{{- end -}}

{{/* A CEL map of the containers by name. A field that the values give replaces its default whole. */}}
{{- define "haulout.preflight.checks" -}}
{{- $checks := dict -}}
{{- range .Values.preflight.initContainers -}}
{{- $check := include "haulout.preflight.defaults" $ | fromYaml -}}
{{- $builtIn := ternary (include "haulout.preflight.builtIn" $ | fromYaml) dict (eq .name "preflight-built-in") -}}
{{- range list $builtIn (omit . "defaultEnabled") -}}
{{- range $field, $value := . }}{{ $_ := set $check $field $value }}{{ end -}}
{{- end -}}
{{- if not $check.image }}{{ fail (printf "preflight.initContainers: %s has no image; give it one" .name) }}{{ end -}}
{{- if hasKey $checks .name }}{{ fail (printf "preflight.initContainers: %s is there twice" .name) }}{{ end -}}
{{- $_ := set $checks .name $check -}}
{{- end -}}
{{- include "haulout.cel" $checks -}}
{{- end -}}
