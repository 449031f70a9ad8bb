{{- if .Values.scheduler.enabled }}
{{- $scheduler := .Values.scheduler }}
{{- $this := list . "scheduler" }}
{{- $name := include "gpupack.schedulerName" . }}
{{- if eq $name "default-scheduler" }}
  {{- fail "settings.schedulerName is default-scheduler, so two schedulers would place every pod: choose another name, or set scheduler.enabled=false and add the extender to your own" }}
{{- end }}
{{- $probePort := 8081 }}
{{- /* Vendors add suffixes that no upstream image has: v1.33.4-eks-e386d34, v1.33.4+k3s1. */}}
{{- $version := regexFind "[0-9]+\\.[0-9]+\\.[0-9]+" (printf "%s.0" .Capabilities.KubeVersion.Version) }}
{{- /* Only /readyz waits for kube-scheduler's caches, and 1.30 lacks it. */}}
{{- $readiness := semverCompare ">=1.31" (include "gpupack.schedulerMinor" .) | ternary "/readyz" "/healthz" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $scheduler.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "gpupack.selectorLabels" $this | nindent 6 }}
  template:
    metadata:
      {{- include "gpupack.podMetadata" $this | nindent 6 }}
        checksum/config: {{ include (print .Template.BasePath "/scheduler-config.yaml") . | sha256sum | quote }}
    spec:
      {{- include "gpupack.replicaSpec" $this | nindent 6 }}
      # As a sidecar the extender starts first and stops last. So kube-scheduler can't take the Lease
      # during the first sync, however long that is, or at all if the extender can't start.
      initContainers:
        - name: extender
          restartPolicy: Always
          {{- include "gpupack.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command: [gpupack]
          args:
            - extender
            - --config=/etc/gpupack/settings.yaml
            - --host=127.0.0.1
            - --port=8888
            - --probe-host=0.0.0.0
            - --probe-port={{ $probePort }}
            - --metrics-port=8444
            - --lease={{ .Release.Namespace }}/{{ $name }}
            - --release-abandoned-lease
          ports:
            - {name: metrics, containerPort: {{ $probePort }}}
            - {name: tls-metrics, containerPort: 8444}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div $scheduler.extender.startupSeconds 2 }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            {{- toYaml $scheduler.extender.resources | nindent 12 }}
          securityContext:
            {{- include "gpupack.confined" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/gpupack, readOnly: true}
      containers:
        - name: kube-scheduler
          {{- include "gpupack.image" (list $scheduler.image (print "v" $version)) | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            - --secure-port=10259
            # The look-up would need a role in kube-system, and serves only callers with client certificates.
            - --authentication-skip-lookup=true
            {{- range $scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10259}
          # The extender's port: a scheduler without its extender is stopped, which gives the Lease to the standby.
          livenessProbe:
            httpGet: {path: /readyz, port: {{ $probePort }}}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: {{ $readiness }}, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            {{- toYaml $scheduler.resources | nindent 12 }}
          securityContext:
            {{- include "gpupack.confined" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/kube-scheduler, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: gpupack-settings}
        - name: config
          configMap: {name: gpupack-scheduler}
---
{{ include "gpupack.disruptionBudget" $this }}
{{- end }}
