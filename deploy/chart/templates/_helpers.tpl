{{/*
Objects have fixed names, whatever the release is called: the services and the command line find them by name,
and a cluster has room for only one gpupack.

Helpers that belong to a component take (list $ "component").
*/}}

{{- define "gpupack.selectorLabels" -}}
app.kubernetes.io/name: gpupack
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "gpupack.labels" -}}
{{- $ := index . 0 -}}
{{ include "gpupack.selectorLabels" . }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{/* The metadata of a component's namespaced object called gpupack-COMPONENT, or by a third argument. */}}
{{- define "gpupack.metadata" -}}
{{- $ := index . 0 -}}
name: {{ if eq (len .) 3 }}{{ index . 2 }}{{ else }}gpupack-{{ index . 1 }}{{ end }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "gpupack.labels" . | nindent 2 }}
{{- end }}

{{/* The settings file. Those that the chart itself depends on get their defaults here; a test keeps them equal to the code's. */}}
{{- define "gpupack.settings" -}}
{{- $settings := deepCopy (.Values.settings | default dict) }}
{{- if ne ($settings.namespace | default .Release.Namespace) .Release.Namespace }}
  {{- fail (printf "settings.namespace is %q, but the release is in %q: leave the setting out, and choose the namespace with --namespace" $settings.namespace .Release.Namespace) }}
{{- end }}
{{- $_ := set $settings "namespace" .Release.Namespace }}
{{- $_ := set $settings "schedulerName" ($settings.schedulerName | default (ternary "gpupack-scheduler" "default-scheduler" .Values.scheduler.enabled)) }}
{{- $_ := set $settings "pinning" ($settings.pinning | default "plugin") }}
{{- $evictions := $settings.evictions | default dict }}
{{- range list "preempt" "overSize" }}
  {{- if not (kindIs "bool" (get $evictions .)) }}
    {{- $_ := set $evictions . true }}
  {{- end }}
{{- end }}
{{- $_ := set $settings "evictions" $evictions }}
{{- toYaml $settings }}
{{- end }}

{{- define "gpupack.schedulerName" -}}
{{ (include "gpupack.settings" . | fromYaml).schedulerName }}
{{- end }}

{{/* Takes (list IMAGE DEFAULT_TAG), and gives a container's image fields. */}}
{{- define "gpupack.image" -}}
{{- $image := index . 0 }}
{{- if regexMatch ":[^/]*$" $image.repository }}
  {{- fail (printf "the image repository %q has a tag: give that as image.tag" $image.repository) }}
{{- end }}
{{- /* A tag of digits arrives as a float, which would print as 2.0261225e+07. */}}
{{- $tag := $image.tag | default (index . 1) | toJson | trimAll "\"" -}}
image: {{ print $image.repository (empty $image.digest | ternary (print ":" $tag) (print "@" $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* The services read their settings once, so the checksum restarts them when those change. */}}
{{- define "gpupack.podMetadata" -}}
{{- $ := index . 0 }}
{{- $values := get $.Values (index . 1) -}}
labels:
  {{- merge (include "gpupack.labels" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 2 }}
annotations:
  checksum/settings: {{ include "gpupack.settings" $ | sha256sum | quote }}
  {{- with $values.podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* What every pod's spec has. */}}
{{- define "gpupack.podSpec" -}}
{{- $ := index . 0 }}
{{- $values := get $.Values (index . 1) -}}
serviceAccountName: gpupack-{{ index . 1 }}
enableServiceLinks: false
{{- with $.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
priorityClassName: {{ $values.priorityClassName | default "gpupack-service" | quote }}
{{- with $values.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The spec that both Deployments' pods have: the restricted profile, and replicas kept apart where they can be. */}}
{{- define "gpupack.replicaSpec" -}}
{{- $ := index . 0 }}
{{- $values := get $.Values (index . 1) -}}
{{ include "gpupack.podSpec" . }}
securityContext:
  runAsNonRoot: true
  {{- if not $.Values.openshift.enabled }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- with $values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "gpupack.selectorLabels" . | nindent 8 }}
{{- end }}

{{- define "gpupack.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* It never stands in the way of a drain when there is one replica, or when they are all broken. */}}
{{- define "gpupack.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpupack.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpupack.selectorLabels" . | nindent 6 }}
{{- end }}

{{/* Takes (list $ "component" KIND ROLE), and binds that Role or ClusterRole to the component's account. */}}
{{- define "gpupack.binding" -}}
{{- $ := index . 0 }}
{{- $kind := index . 2 }}
{{- $role := index . 3 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $role | replace "system:" "gpupack-builtin-" }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "gpupack.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: gpupack-{{ index . 1 }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}

{{/* Puts the ValidatingAdmissionPolicy gpupack-COMPONENT into force. */}}
{{- define "gpupack.enforce" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpupack-{{ index . 1 }}
  labels:
    {{- include "gpupack.labels" . | nindent 4 }}
spec:
  policyName: gpupack-{{ index . 1 }}
  validationActions: [Deny]
{{- end }}

{{/* kube-scheduler's major and minor version: from its tag if that has one, else the cluster's. */}}
{{- define "gpupack.schedulerMinor" -}}
{{ regexFind "^v?1\\.[0-9]+" (toString .Values.scheduler.image.tag) | default (regexFind "[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version) }}
{{- end }}

{{/* "true" if any node's GPUs are served through DRA. */}}
{{- define "gpupack.hasDra" -}}
{{ if or (eq .Values.agent.runtime "dra") .Values.agent.draNodeSelector }}true{{ end }}
{{- end }}
