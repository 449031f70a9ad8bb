{{/* The namespaces that admission covers. The guard covers the same ones. */}}
{{- define "gpupack.admission.namespaceSelector" -}}
{{- $excluded := concat (list .Release.Namespace "kube-system" "kube-public" "kube-node-lease") (.Values.webhook.excludeNamespaces | default list) -}}
matchExpressions:
  - key: kubernetes.io/metadata.name
    operator: NotIn
    values: {{ $excluded | uniq | toJson }}
{{- end }}

{{/* A label selector has no wildcard. OpenShift itself reserves these names. */}}
{{- define "gpupack.admission.notOpenShift" -}}
name: not-an-openshift-namespace
expression: request.namespace != 'openshift' && !request.namespace.startsWith('openshift-')
{{- end }}

{{/*
The API server runs these on every pod and workload. A loop in CEL takes time by the square of its length, and one that
costs too much fails the request. So no map is searched that has more keys than this, and only GPUs meet the regex.
*/}}
{{- define "gpupack.admission.mostKeys" }}256{{ end }}

{{/* CEL: whether the object or template at this path has an annotation of ours; among very many, one that gives a size. */}}
{{- define "gpupack.admission.annotated" -}}
{{- $annotations := print . ".metadata.annotations" -}}
{{ . }}.?metadata.?annotations.hasValue() && (size({{ $annotations }}) <= {{ include "gpupack.admission.mostKeys" . }}
  ? {{ $annotations }}.exists(key, key.startsWith('gpupack.io/'))
  : ['memory', 'fraction', 'gpu-limit'].exists(name, 'gpupack.io/' + name in {{ $annotations }}))
{{- end }}

{{/*
CEL: whether the pod or template has a GPU resource other than zero. Takes (list $ PATH).
The API server writes every zero as "0", and a pod with no containers has null for them.
*/}}
{{- define "gpupack.admission.requestsGpu" -}}
{{- $pod := index . 1 }}
{{- $settings := include "gpupack.settings" (index . 0) | fromYaml }}
{{- $patterns := list }}
{{- $domains := list }}
{{- $stock := $settings.resourceNames | default (list "nvidia.com/gpu" "nvidia.com/gpu.shared" "nvidia.com/mig-*") }}
{{- range concat $stock (list "gpupack.io/shared-gpu" "gpupack.io/gpu") }}
  {{- $patterns = append $patterns (. | replace "." "[.]" | replace "*" ".*") }}
  {{- $domains = append $domains (printf "name.startsWith('%s')" (regexFind "^[^/]*" .)) | uniq }}
{{- end -}}
[{{ $pod }}.spec.containers, {{ $pod }}.spec.?initContainers.orValue([])].exists(containers,
  containers != null && containers.exists(c,
    {{- range $index, $amounts := list "c.resources.limits" "c.resources.requests" }}
    {{- if $index }} ||{{ end }}
    has({{ $amounts }}) && size({{ $amounts }}) <= {{ include "gpupack.admission.mostKeys" . }} && {{ $amounts }}.exists(name,
      ({{ join " || " $domains }}) &&
      name.matches('^({{ join "|" $patterns }})$') && {{ $amounts }}[name] != '0')
    {{- end }}))
{{- end }}

{{/*
CEL: whether the pod or template asks for a GPU in the terms of a system that `translate` lists. Takes (list $ PATH).
It is empty if none is listed, and otherwise ends in `||`.
*/}}
{{- define "gpupack.admission.orTranslated" -}}
{{- $pod := index . 1 }}
{{- $systems := (include "gpupack.settings" (index . 0) | fromYaml).translate | default list }}
{{- $annotations := print $pod ".metadata.annotations" }}
{{- if has "hami" $systems }}
[{{ $pod }}.spec.containers, {{ $pod }}.spec.?initContainers.orValue([])].exists(containers,
  containers != null && containers.exists(c, has(c.resources.limits) &&
    ['nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores'].exists(name,
      name in c.resources.limits && c.resources.limits[name] != '0'))) ||
{{- end }}
{{- if has "kai" $systems }}
{{ $pod }}.?metadata.?annotations.hasValue() && (
  'gpu-fraction' in {{ $annotations }} || 'gpu-memory' in {{ $annotations }} ||
  size({{ $annotations }}) <= {{ include "gpupack.admission.mostKeys" . }} && {{ $annotations }}.exists(key,
    key.startsWith('nvidia.com/container.') &&
    (key.endsWith('.gpu-memory.request') || key.endsWith('.gpu-memory.limit')))) ||
{{- end }}
{{- end }}

{{/* CEL, of a new pod. */}}
{{- define "gpupack.admission.ignored" -}}
(object.metadata.?annotations[?'gpupack.io/ignore'].orValue('') == 'true')
{{- end }}

{{- define "gpupack.admission.asksForGpu" -}}
has(object.metadata.annotations) &&
  ['gpupack.io/memory', 'gpupack.io/fraction', 'gpupack.io/gpu-limit'].exists(key, key in object.metadata.annotations) ||
{{- include "gpupack.admission.orTranslated" (list . "object") }}
{{ include "gpupack.admission.requestsGpu" (list . "object") }}
{{- end }}

{{/* What all the webhooks have in common, up to their first condition. */}}
{{- define "gpupack.admission.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
clientConfig:
  service: {name: gpupack-webhook, namespace: {{ .Release.Namespace | quote }}, path: /mutate, port: 443}
namespaceSelector:
  {{- include "gpupack.admission.namespaceSelector" . | nindent 2 }}
matchConditions:
  - {{ include "gpupack.admission.notOpenShift" . | indent 4 | trim }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- /* Audit mode refuses nothing, even while the webhook is down. */}}
{{- $failurePolicy := eq (include "gpupack.settings" . | fromYaml).mode "audit" | ternary "Ignore" .Values.webhook.failurePolicy }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpupack
  labels:
    {{- include "gpupack.labels" (list . "webhook") | nindent 4 }}
  annotations:
    # AKS would add to each namespaceSelector and so own it, and server-side applies would then conflict.
    admissions.enforcer/disabled: "true"
    {{- if eq .Values.certificates.provider "cert-manager" }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/gpupack-webhook
    {{- else if eq .Values.certificates.provider "openshift" }}
    service.beta.openshift.io/inject-cabundle: "true"
    {{- end }}
webhooks:
  {{- /* A pod that has only a hint of ours is a CPU pod, and one with `ignore` asks for no check: neither may be refused. */}}
  {{- range $name, $policy := dict "pods" $failurePolicy "unchecked-pods" "Ignore" }}
  - name: {{ $name }}.gpupack.io
    failurePolicy: {{ $policy }}
    # Another webhook may add a GPU container, or Kueue's label.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    {{- include "gpupack.admission.webhook" $ | nindent 4 }}
      {{- if eq $name "pods" }}
      - name: asks-for-a-gpu
        expression: |-
          !{{ include "gpupack.admission.ignored" $ }} && (
          {{- include "gpupack.admission.asksForGpu" $ | nindent 10 }})
      {{- else }}
      - name: annotated-and-unchecked
        expression: |-
          {{- include "gpupack.admission.annotated" "object" | nindent 10 }} && (
          {{ include "gpupack.admission.ignored" $ }} || !(
          {{- include "gpupack.admission.asksForGpu" $ | nindent 10 }}))
      {{- end }}
  {{- end }}
  {{- range $kinds := list
    (dict "name" "workloads" "spec" "spec" "rules" (dict "apps" (list "deployments" "statefulsets" "daemonsets" "replicasets") "batch" (list "jobs")))
    (dict "name" "cronjobs" "spec" "spec.jobTemplate.spec" "rules" (dict "batch" (list "cronjobs"))) }}
  {{- $annotated := eq $kinds.name "cronjobs" | ternary (list "" ".spec.jobTemplate") (list "") }}
  {{- $template := printf ".%s.template" $kinds.spec }}

  - name: {{ $kinds.name }}.gpupack.io
    # Its pods are checked in any case, and the API server itself refuses a fractional limit.
    failurePolicy: Ignore
    rules:
      {{- range $group, $resources := $kinds.rules }}
      - {apiGroups: [{{ $group }}], apiVersions: [v1], resources: {{ toJson $resources }}, operations: [CREATE, UPDATE], scope: Namespaced}
      {{- end }}
    {{- include "gpupack.admission.webhook" $ | nindent 4 }}
      - name: asks-for-a-gpu
        expression: |-
          {{- range append $annotated $template }}
          {{- include "gpupack.admission.annotated" (print "object" .) | nindent 10 }} ||
          {{- end }}
          {{- include "gpupack.admission.orTranslated" (list $ (print "object" $template)) | indent 10 }}
          {{- include "gpupack.admission.requestsGpu" (list $ (print "object" $template)) | nindent 10 }}
      {{- if eq $kinds.name "workloads" }}
      # A Deployment or a Rollout compares its ReplicaSet's template with its own, and reads no warnings.
      - name: not-a-controlled-replicaset
        expression: |-
          request.resource.resource != 'replicasets' ||
          !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
      {{- end }}
      # Scaling, suspending and removing a finalizer never depend on the webhook.
      - name: template-or-policy-changed
        expression: |-
          oldObject == null ||
          {{- range $annotated }}
          {{- $after := printf "object%s.?metadata.?annotations" . }}
          {{- $before := printf "oldObject%s.?metadata.?annotations" . }}
          {{ $after }} != {{ $before }} && (
            size({{ $after }}.orValue({})) > {{ include "gpupack.admission.mostKeys" . }} ||
            {{ $after }}.orValue({}).exists(key,
              key.startsWith('gpupack.io/') && {{ $after }}[?key] != {{ $before }}[?key])) ||
          {{- end }}
          object{{ $template }} != oldObject{{ $template }}
  {{- end }}

  # This one only makes a second `kubectl apply` of a bare pod work, so it always fails open.
  - name: reapplied-pods.gpupack.io
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE], scope: Namespaced}
    {{- include "gpupack.admission.webhook" . | nindent 4 }}
      - name: spec-of-an-admitted-pod-changed
        expression: |-
          'gpupack.io/admitted' in oldObject.metadata.?annotations.orValue({}) &&
          request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:gpupack-scheduler' &&
          (object.spec != oldObject.spec || object.metadata.?annotations[?'gpupack.io/memory'].orValue('') == 'auto')
{{- end }}
