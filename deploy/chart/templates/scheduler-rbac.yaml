{{- $this := list . "scheduler" }}
{{- $settings := include "gpupack.settings" . | fromYaml }}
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
    verbs: [list, watch]
  - apiGroups: [gpupack.io]
    resources: [gpuhistories]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  # To have a waiting pod tried again, or lift its gate. The policy gpupack-scheduler allows nothing more.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # To stop a borrower, whatever its PodDisruptionBudget says. Some may run on after pinning is turned off.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To evict nobody for a pod whose volume is elsewhere.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  # Budgets of GPU memory, and their use for `kubectl describe quota`.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas/status]
    verbs: [patch]
  # To check who reads its /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- with $settings.evictions }}
  {{- if .defragment }}
  # Whether a Job would replace its pod.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  {{- end }}
  {{- if or .preempt .overSize .idle .defragment .unhealthy }}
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
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpupack-queue]
    verbs: [get, patch]
  # Holders and placeholders. Those left from before their setting was turned off must still go.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- $placeholders := ((.Values.settings).autoscaler).placeholders | default "none" }}
  {{- if or (eq $settings.pinning "plugin") (ne $placeholders "none") }}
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
---
# Whoever may patch pods can change their images, and so be root on any node. RBAC can't keep a patch to a few fields.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupack-scheduler
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
  matchConditions:
    - name: from-the-scheduler
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpupack-scheduler'
  validations:
    - reason: Forbidden
      message: gpupack's scheduler may change only a pod's status, its gpupack.io annotations and gpupack's gate
      expression: >-
        {{- range list "containers" "initContainers" "tolerations" "nodeSelector" "affinity" "activeDeadlineSeconds" }}
        object.spec.?{{ . }} == oldObject.spec.?{{ . }} &&
        {{- end }}
        {{- range list "labels" "ownerReferences" "finalizers" }}
        object.metadata.?{{ . }} == oldObject.metadata.?{{ . }} &&
        {{- end }}
        oldObject.spec.?schedulingGates.orValue([]).all(gate,
          gate.name == 'gpupack.io/queue' || gate in object.spec.?schedulingGates.orValue([])) &&
        (object.metadata.?annotations == oldObject.metadata.?annotations ||
          [object, oldObject].all(pod, pod.metadata.?annotations.orValue({}).all(key,
            key.startsWith('gpupack.io/') || object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])))
---
{{ include "gpupack.enforce" $this }}
---
# Whoever may see a namespace's pods may see what its workloads have used.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupack-history-viewer
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [gpupack.io]
    resources: [gpuhistories]
    verbs: [get, list, watch]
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
