{{- /* An uninstall deletes the holders and the agent, which pinned pods need. `helm uninstall --no-hooks` skips this. */}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* Older versions of Helm show only the name of a hook that fails. */}}
  {{- include "gpupack.metadata" (list . "uninstall" "gpupack-set-pinning-none-and-end-pinned-pods-first") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 120
  template:
    metadata:
      labels:
        {{- include "gpupack.labels" (list . "uninstall") | nindent 8 }}
    spec:
      {{- include "gpupack.replicaSpec" (list . "scheduler") | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: check
          {{- include "gpupack.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command: [gpupack, check-uninstall]
          securityContext:
            {{- include "gpupack.confined" . | nindent 12 }}
