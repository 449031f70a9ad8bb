{{- $this := list . "scheduler" }}
{{- $name := include "gpupack.schedulerName" . -}}
# kube-scheduler and the extender share a pod, and so this account. The extender's roles stay when
# scheduler.enabled is false, for an extender that runs beside your own kube-scheduler.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupack-extender
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [gpupack.io]
    resources: [gpunodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  # An annotation has kube-scheduler try a waiting pod again.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Budgets of GPU memory, and their use for `kubectl describe quota`.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas/status]
    verbs: [patch]
  {{- with (.Values.settings).evictions }}
  {{- if or .preempt .overSize .idle .defragment }}
  # A dry run of an eviction needs the same right as the eviction.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  {{- end }}
  {{- end }}
---
{{ include "gpupack.binding" (list . "scheduler" "ClusterRole" "gpupack-extender") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpupack.metadata" (list . "scheduler" "gpupack-extender") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote $name }}]
    verbs: [get, list, watch]
  # Holders and placeholders. Those left from before their setting was turned off must still go.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- $placeholders := ((.Values.settings).autoscaler).placeholders | default "none" }}
  {{- if or (ne ((.Values.settings).pinning | default "none") "none") (ne $placeholders "none") }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ ((.Values.settings).holder).owner | default "gpupack-holders" | quote }}]
    verbs: [get]
  {{- end }}
---
{{ include "gpupack.binding" (list . "scheduler" "Role" "gpupack-extender") }}
{{- if .Values.scheduler.enabled }}
---
# Stands in for system:kube-scheduler, which may write the default scheduler's Lease and so could stop every CPU pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupack-scheduler
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, replicationcontrollers, services]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch, update]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch, update]
  # Preemption.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Dynamic resource allocation: a GPU pod may have claims too.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete, patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [get, patch, update]
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
  # To check who reads its /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
{{ include "gpupack.binding" (list . "scheduler" "ClusterRole" "gpupack-scheduler") }}
---
{{ include "gpupack.binding" (list . "scheduler" "ClusterRole" "system:volume-scheduler") }}
{{- if .Values.scheduler.builtinRole }}
---
{{ include "gpupack.binding" (list . "scheduler" "ClusterRole" "system:kube-scheduler") }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote $name }}]
    verbs: [get, update]
---
{{ include "gpupack.binding" (list . "scheduler" "Role" "gpupack-scheduler") }}
{{- end }}
