{{- if ne (((.Values.settings).autoscaler).placeholders | default "none") "none" }}
{{- $this := list . "autoscaler" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupack-autoscaler
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
rules:
  # To keep a node from being scaled down, and placeholders off the nodes that are there.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
{{ include "gpupack.binding" (list . "scheduler" "ClusterRole" "gpupack-autoscaler") }}
---
# Whoever may patch nodes can draw any pod to one. RBAC can't keep a patch to a few keys.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupack-autoscaler
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: from-the-extender
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpupack-scheduler'
  variables:
    - name: allowed
      expression: >-
        ['gpupack.io/tried', 'gpupack.io/needed', 'karpenter.sh/do-not-disrupt',
         'cluster-autoscaler.kubernetes.io/scale-down-disabled']
  validations:
    - reason: Forbidden
      message: gpupack's extender may change only a node's marks for the autoscaler
      expression: >-
        {{- range list "labels" "annotations" }}
        [object, oldObject].all(node, node.metadata.?{{ . }}.orValue({}).all(key,
          key in variables.allowed || object.metadata.?{{ . }}[?key] == oldObject.metadata.?{{ . }}[?key])) &&
        {{- end }}
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.?spec == oldObject.?spec
---
{{ include "gpupack.enforce" $this }}
{{- end }}
