{{- /* All of this stays when pinning is off, since running fractions keep their holders. */}}
{{- $this := list . "holder" -}}
# Every holder's owner. A pod with a controller doesn't block a drain, and goes when gpupack is uninstalled.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpupack.metadata" (list . "holder" "gpupack-holders") | nindent 2 }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpupack-holder
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
# The highest that isn't critical: the kubelet evicts other pods to admit a critical one.
value: 1000000000
preemptionPolicy: Never
description: For the pods that hold a card for gpupack's pinned fractions. No workload preempts them, and they preempt none.
---
# The namespace admits privileged pods for the agent's sake, so the right to create pods in it would be root on any node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpupack-holder
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: from-the-extender
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpupack-scheduler'
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - reason: Forbidden
      message: gpupack's extender may create only holders, which have no volume, token or Secret
      expression: >-
        object.spec.?volumes.orValue([]).size() == 0 &&
        variables.containers.all(c,
          !has(c.envFrom) && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue()))
    - reason: Forbidden
      message: gpupack's extender may create only holders, which have no privileges on the node
      expression: >-
        !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) &&
        !object.spec.?hostNetwork.orValue(false) &&
        variables.containers.all(c,
          !c.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
          !c.?securityContext.?capabilities.?add.hasValue())
---
{{ include "gpupack.enforce" $this }}
