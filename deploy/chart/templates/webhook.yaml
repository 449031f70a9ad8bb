{{- if .Values.webhook.enabled }}
{{- $webhook := .Values.webhook }}
{{- $this := list . "webhook" }}
{{- $issued := ne .Values.certificates.provider "builtin" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $webhook.replicas }}
  strategy:
    {{- if $webhook.hostNetwork }}
    # An extra pod might find no node with its ports free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "gpupack.selectorLabels" $this | nindent 6 }}
  template:
    metadata:
      {{- include "gpupack.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "gpupack.replicaSpec" $this | nindent 6 }}
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      {{- end }}
      containers:
        - name: webhook
          {{- include "gpupack.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command: [gpupack]
          args:
            - webhook
            - --config=/etc/gpupack/settings.yaml
            - --host=0.0.0.0
            - --port={{ $webhook.port }}
            - --probe-host=0.0.0.0
            - --probe-port={{ $webhook.probePort }}
            {{- if $issued }}
            - --tls-dir=/etc/gpupack-tls
            {{- end }}
          ports:
            - {name: https, containerPort: {{ $webhook.port }}}
            - {name: metrics, containerPort: {{ $webhook.probePort }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # Keep answering until the API servers have heard that this replica is going.
            preStop:
              sleep: {seconds: 5}
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
          securityContext:
            {{- include "gpupack.confined" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/gpupack, readOnly: true}
            {{- if $issued }}
            - {name: tls, mountPath: /etc/gpupack-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: gpupack-settings}
        {{- if $issued }}
        - name: tls
          secret: {secretName: gpupack-webhook-{{ .Values.certificates.provider }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
  {{- if eq .Values.certificates.provider "openshift" }}
  annotations:
    service.beta.openshift.io/serving-cert-secret-name: gpupack-webhook-openshift
  {{- end }}
spec:
  selector:
    {{- include "gpupack.selectorLabels" $this | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
---
{{ include "gpupack.disruptionBudget" $this }}
{{- end }}
