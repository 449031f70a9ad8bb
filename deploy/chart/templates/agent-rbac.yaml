{{- $this := list . "agent" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupack-agent
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [gpupack.io]
    resources: [gpunodes]
    verbs: [get, create]
  - apiGroups: [gpupack.io]
    resources: [gpunodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To check who reads its /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- if .Values.openshift.enabled }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [gpupack-agent]
    verbs: [use]
  {{- end }}
---
{{ include "gpupack.binding" (list . "agent" "ClusterRole" "gpupack-agent") }}
---
# All agents share one account, so RBAC can't keep each to its own node. A pod's token names its node, and this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupack-agent
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [gpupack.io]
        apiVersions: ["*"]
        resources: [gpunodes, gpunodes/status]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpupack-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  validations:
    - reason: Forbidden
      message: this token names no node, and an agent may write only its own node's GpuNode
      expression: variables.node != ''
    - reason: Forbidden
      messageExpression: "'the agent on ' + variables.node + ' may write only the GpuNode ' + variables.node"
      expression: variables.node == '' || request.?name.orValue('') == variables.node
---
{{ include "gpupack.enforce" $this }}
{{- if .Values.openshift.enabled }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: gpupack-agent
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: true
allowHostPorts: false
allowPrivilegedContainer: {{ .Values.agent.privileged }}
allowPrivilegeEscalation: {{ .Values.agent.privileged }}
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: []
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
volumes: [configMap, hostPath, projected]
{{- end }}
