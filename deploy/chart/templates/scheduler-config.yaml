{{- if .Values.scheduler.enabled }}
{{- $name := include "gpupack.schedulerName" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpupack.metadata" (list . "scheduler") | nindent 2 }}
data:
  # What `gpupack scheduler-config` prints; a test keeps the two equal.
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceNamespace: {{ .Release.Namespace | quote }}
      resourceName: {{ $name | quote }}
    clientConnection: {qps: 500, burst: 1000}
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: {{ $name | quote }}
        plugins:
          score:
            disabled:
              - name: NodeResourcesFit
              - name: NodeResourcesBalancedAllocation
              - name: ImageLocality
        pluginConfig:
          - name: PodTopologySpread
            args:
              defaultingType: List
    extenders:
      - urlPrefix: http://127.0.0.1:8888
        filterVerb: filter
        prioritizeVerb: prioritize
        bindVerb: bind
        preemptVerb: preempt
        weight: 1
        httpTimeout: 30s
        nodeCacheCapable: true
{{- end }}
