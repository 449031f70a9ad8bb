{{- $agent := .Values.agent }}
{{- $this := list . "agent" }}
{{- $settings := include "gpupack.settings" . | fromYaml }}
{{- $host := eq $agent.runtime "host" }}
{{- $plugin := eq ($settings.pinning | default "") "plugin" }}
{{- $limits := eq ($settings.memoryLimit | default "") "auto" }}
{{- if and $host (not $agent.privileged) }}
  {{- fail "agent.runtime=host needs agent.privileged=true: nothing else gives the container the node's GPU devices" }}
{{- end }}

{{- /* Under cdi, nri and host the pod can't start without the driver, so it must be kept to GPU nodes. */}}
{{- $selector := $agent.nodeSelector | default dict }}
{{- if and (not $selector) (kindIs "map" $settings.selector) }}
  {{- $selector = $settings.selector }}
{{- end }}
{{- if and (not $selector) (not $agent.affinity) (ne $agent.runtime "legacy") }}
  {{- $selector = dict (ternary "cloud.google.com/gke-gpu" "nvidia.com/gpu.present" $host) "true" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "gpupack.selectorLabels" $this | nindent 6 }}
  template:
    metadata:
      {{- include "gpupack.podMetadata" $this | nindent 6 }}
        {{- if eq $agent.runtime "nri" }}
        nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all
        {{- end }}
    spec:
      {{- include "gpupack.podSpec" $this | nindent 6 }}
      {{- with $agent.runtimeClassName | default (eq $agent.runtime "cdi" | ternary "nvidia" "") }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") $selector | toYaml | nindent 8 }}
      tolerations:
        {{- concat ($agent.tolerations | default list) ($settings.tolerations | default list) | uniq | toYaml | nindent 8 }}
      # NVML names processes by the node's PIDs.
      hostPID: true
      containers:
        - name: agent
          {{- include "gpupack.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command: [gpupack]
          args:
            - agent
            - --config=/etc/gpupack/settings.yaml
            - --host=0.0.0.0
            - --port=9402
            - --node=$(NODE_NAME)
            - --kubelet-root=/var/lib/kubelet
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if $host }}
            - {name: LD_LIBRARY_PATH, value: /driver}
            {{- else if ne $agent.runtime "nri" }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if $agent.privileged }}
            # NVIDIA's hook aborts an unprivileged container that asks for this.
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9402}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          # It fails when NVML needs what only a new container gets: the driver's library, or its devices.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            # The kubelet's socket is open to root alone.
            runAsUser: 0
            {{- if $agent.privileged }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "gpupack.confined" . | nindent 12 }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/gpupack, readOnly: true}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if $plugin }}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            {{- end }}
            {{- if $limits }}
            - {name: cgroup, mountPath: /sys/fs/cgroup, readOnly: true}
            {{- end }}
            {{- if $host }}
            - {name: driver, mountPath: /driver, readOnly: true}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: gpupack-settings}
        # The folder, since a restarted kubelet makes a new socket. With no type, a wrong path
        # still lets the agent start and say what it lacks.
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" $agent.kubeletRoot | clean | quote }}}
        {{- if $plugin }}
        # The kubelet keeps this folder here whatever its --root-dir is.
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins}
        {{- end }}
        {{- if $limits }}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup}
        {{- end }}
        {{- if $host }}
        - name: driver
          hostPath: {path: {{ quote $agent.driverLibraries }}, type: Directory}
        {{- end }}
