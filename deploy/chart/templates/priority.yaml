# Without it any pod with a priority could preempt the webhook, the scheduler or an agent.
# It isn't one of the system's classes, which evict other pods, and which GKE refuses outside kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpupack-service
  labels:
    {{- include "gpupack.labels" (list . "scheduler") | nindent 4 }}
value: 1000000000
preemptionPolicy: Never
description: For gpupack's webhook, scheduler and agents. No workload preempts them, and they preempt none.
{{- if and .Values.scheduler.enabled .Values.scheduler.flowSchema }}
---
# Only kube-system's accounts get this level by default. Ours would queue with every workload's calls, and lose its Lease under load.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: gpupack-leader-election
  labels:
    {{- include "gpupack.labels" (list . "scheduler") | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: gpupack-scheduler, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ .Release.Namespace | quote }}]
          verbs: [create, get, update]
{{- end }}
