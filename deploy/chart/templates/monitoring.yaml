{{/* Takes (list $ FILE), and gives its text with monitoring.namespaceLabel wherever it names the label `namespace`. */}}
{{- define "gpupack.monitoring.file" -}}
{{- $ := index . 0 -}}
{{- $label := $.Values.monitoring.namespaceLabel | default "namespace" -}}
{{ regexReplaceAll `(\(|\{|, |\$labels\.)namespace\b` ($.Files.Get (index . 1)) (print "${1}" $label) }}
{{- end }}

{{- $monitoring := .Values.monitoring }}
{{- $labels := include "gpupack.labels" (list . "monitoring") | fromYaml }}
---
# For whoever scrapes the metrics that name namespaces and pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupack-metrics
  labels:
    {{- toYaml $labels | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- if $monitoring.serviceMonitor.enabled }}
---
# The certificates of the metrics' ports are self-signed, so Prometheus sends a token that is good for nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpupack.metadata" (list . "metrics") | nindent 2 }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "gpupack.metadata" (list . "metrics") | nindent 2 }}
  annotations: {kubernetes.io/service-account.name: gpupack-metrics}
---
{{ include "gpupack.binding" (list . "metrics" "ClusterRole" "gpupack-metrics") }}
{{- /* The webhook has a Service already. Prometheus names each job after its Service. */}}
{{- range $component, $port := dict "agent" 9403 "scheduler" 8444 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpupack.metadata" (list $ $component) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "gpupack.selectorLabels" (list $ $component) | nindent 4 }}
  ports:
    - {name: tls-metrics, port: {{ $port }}}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpupack
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict ($monitoring.serviceMonitor.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpupack}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
    - port: tls-metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
      scheme: https
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: gpupack-metrics, key: token}
      # A series' namespace, pod and container are those that use the GPU, not the agent's.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      # For a Prometheus that overrides honorLabels, as OpenShift's for user workloads does.
      metricRelabelings:
        - {action: replace, sourceLabels: [exported_pod], regex: (.+), targetLabel: pod}
        - {action: replace, sourceLabels: [exported_container], regex: (.+), targetLabel: container}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpupack
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict ($monitoring.alerts.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  {{- $alerts := include "gpupack.monitoring.file" (list . "files/alerts.yaml") | fromYaml }}
  {{- range $group := $alerts.groups }}
    {{- range $group.rules }}
      {{- if and (eq .alert "GpupackWebhookDown") (not $.Values.webhook.enabled) }}
        {{- $_ := set $group "rules" (without $group.rules .) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupack-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict ($monitoring.dashboard.labels | default dict) $labels | toYaml | nindent 4 }}
data:
  gpupack.json: |
    {{- include "gpupack.monitoring.file" (list . "files/dashboard.json") | nindent 4 }}
{{- end }}
