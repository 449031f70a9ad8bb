{{- if .Values.webhook.enabled }}
{{- $this := list . "webhook" }}
{{- $builtin := eq .Values.certificates.provider "builtin" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupack-webhook
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, limitranges]
    verbs: [list, watch]
  - apiGroups: [gpupack.io]
    resources: [gpunodes, gpuhistories]
    verbs: [list, watch]
  # To hold a pod that goes round the scheduler to a quota that pinned pods count against.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- if .Values.openshift.enabled }}
  - apiGroups: [quota.openshift.io]
    resources: [clusterresourcequotas]
    verbs: [list]
  {{- end }}
  # To warn of a pod that its namespace's budget could never hold.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # A pod's workload may carry its policy.
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  # The sign of Cluster Autoscaler, in whichever namespace.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list, watch]
  {{- if $builtin }}
  # To keep caBundle right.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gpupack]
    verbs: [get, patch]
  {{- end }}
---
{{ include "gpupack.binding" (list . "webhook" "ClusterRole" "gpupack-webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
rules:
  # New pods are gated while this says that the queue is long.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpupack-queue]
    verbs: [list, watch]
  {{- if $builtin }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gpupack-webhook-tls]
    verbs: [get, update]
  # To recover if that Secret is deleted. RBAC can't limit create to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  {{- end }}
---
{{ include "gpupack.binding" (list . "webhook" "Role" "gpupack-webhook") }}
{{- if $builtin }}
---
# Whoever may rewrite a webhook's rules can have every Secret sent to them. RBAC can't keep a patch to one field.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupack-webhook
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations]
        resourceNames: [gpupack]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-webhook
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpupack-webhook'
  validations:
    - reason: Forbidden
      message: gpupack's webhook may change only the caBundle of its configuration
      expression: >-
        object.webhooks.size() == oldObject.webhooks.size() &&
        object.webhooks.all(new, oldObject.webhooks.exists(old,
          {{- range list "name" "rules" "matchPolicy" "matchConditions" "namespaceSelector" "objectSelector" "failurePolicy" "timeoutSeconds" "clientConfig.?url" }}
          new.?{{ . }} == old.?{{ . }} &&
          {{- end }}
          new.clientConfig.?service == old.clientConfig.?service))
---
{{ include "gpupack.enforce" $this }}
{{- end }}
{{- end }}
