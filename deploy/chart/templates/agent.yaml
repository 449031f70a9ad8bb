{{- $agent := .Values.agent }}
{{- $this := list . "agent" }}
{{- $settings := include "gpupack.settings" . | fromYaml }}
{{- $host := eq $agent.runtime "host" }}
{{- $limits := eq ($settings.memoryLimit | default "") "auto" }}
{{- if and $host (not $agent.privileged) }}
  {{- fail "agent.runtime=host needs agent.privileged=true: nothing else gives the container the node's GPU devices" }}
{{- end }}

{{- /* Under any runtime but legacy the pod can't start without the driver, so it must be kept to GPU nodes. */}}
{{- $selector := $agent.nodeSelector | default dict }}
{{- if and (not $selector) (kindIs "map" $settings.selector) }}
  {{- $selector = $settings.selector }}
{{- end }}
{{- if and (not $selector) (not $agent.affinity) (ne $agent.runtime "legacy") }}
  {{- $selector = dict (ternary "cloud.google.com/gke-gpu" "nvidia.com/gpu.present" $host) "true" }}
{{- end }}

{{- /* A pod with a claim can't run without the DRA driver, so a cluster with both kinds of node has two DaemonSets. */}}
{{- $draNodes := ne $agent.runtime "dra" | ternary $agent.draNodeSelector nil }}
{{- range $second := empty $draNodes | ternary (list false) (list false true) }}
{{- $runtime := $second | ternary "dra" $agent.runtime }}
{{- $host := eq $runtime "host" }}
{{- $dra := eq $runtime "dra" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpupack.metadata" (list $ "agent" ($second | ternary "gpupack-agent-dra" "gpupack-agent")) | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "gpupack.selectorLabels" $this | nindent 6 }}
  template:
    metadata:
      {{- include "gpupack.podMetadata" $this | nindent 6 }}
        {{- if eq $runtime "nri" }}
        nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all
        {{- end }}
    spec:
      {{- include "gpupack.podSpec" $this | nindent 6 }}
      {{- with $second | ternary "" ($agent.runtimeClassName | default (eq $runtime "cdi" | ternary "nvidia" "")) }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") ($second | ternary $draNodes $selector) | toYaml | nindent 8 }}
      {{- if and $draNodes (not $second) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $key, $value := $draNodes }}
              - matchExpressions: [{key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}]}]
              {{- end }}
      {{- end }}
      {{- if $dra }}
      resourceClaims: [{name: cards, resourceClaimTemplateName: gpupack-agent}]
      {{- end }}
      tolerations:
        {{- concat ($agent.tolerations | default list) ($settings.tolerations | default list) | uniq | toYaml | nindent 8 }}
      # NVML names processes by the node's PIDs.
      hostPID: true
      containers:
        - name: agent
          {{- include "gpupack.image" (list $.Values.image $.Chart.AppVersion) | nindent 10 }}
          command: [gpupack]
          args:
            - agent
            - --config=/etc/gpupack/settings.yaml
            - --host=0.0.0.0
            - --port=9402
            - --metrics-port=9403
            - --node=$(NODE_NAME)
            - --kubelet-root=/var/lib/kubelet
            {{- if $dra }}
            - --cdi-root=/var/run/cdi
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if $host }}
            - {name: LD_LIBRARY_PATH, value: /driver}
            {{- else if has $runtime (list "legacy" "cdi") }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if $agent.privileged }}
            # NVIDIA's hook aborts an unprivileged container that asks for this.
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9402}
            - {name: tls-metrics, containerPort: 9403}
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
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            {{- merge ($dra | ternary (dict "claims" (list (dict "name" "cards"))) dict) ($agent.resources | default dict) | toYaml | nindent 12 }}
          securityContext:
            # The kubelet's socket is open to root alone.
            runAsUser: 0
            {{- if $agent.privileged }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "gpupack.confined" $ | nindent 12 }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/gpupack, readOnly: true}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            {{- if $dra }}
            - {name: cdi, mountPath: /var/run/cdi}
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
        # The kubelet keeps this folder here whatever its --root-dir is. With `pinning: none`, pods that are
        # still pinned need it to restart.
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins}
        {{- if $dra }}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        {{- end }}
        {{- if $limits }}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup}
        {{- end }}
        {{- if $host }}
        - name: driver
          hostPath: {path: {{ quote $agent.driverLibraries }}, type: Directory}
        {{- end }}
{{- end }}
