# Prometheus rules for gpupack. docs/monitoring.md has each alert's remedy.
groups:
  - name: gpupack-cards
    rules:
      - alert: GpupackGpuUnhealthy
        expr: >-
          (max by (node, uuid) (gpupack_gpu_fatal_xid) > 0) or (min by (node, uuid) (gpupack_gpu_healthy) == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} {{ if $value }}has had Xid {{ $value }}{{ else }}is lost, hung or withdrawn{{ end }}."
          description: "New pods are kept away from it. To move its pods, run gpupack drain {{ $labels.node }} --card {{ $labels.uuid }}."
      - alert: GpupackGpuHot
        expr: max by (node, uuid) (gpupack_gpu_temperature_celsius) > 87
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} is at {{ $value }} degrees Celsius."
          description: Most cards slow down near this temperature. Check the node's fans and air flow.
      - alert: GpupackSharedGpuMemoryFull
        # A card with one user may well be full by design.
        expr: >-
          max by (node, uuid) (gpupack_gpu_memory_used_bytes / gpupack_gpu_memory_total_bytes) > 0.97
          and on (node, uuid)
          count by (node, uuid) (sum by (node, uuid, namespace, pod) (gpupack_pod_memory_used_bytes) > 0) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} is shared and {{ $value | humanizePercentage }} full."
          description: The next allocation by any of its pods may fail. gpupack top shows who uses what.
      - alert: GpupackCardOverbooked
        expr: max(gpupack_extender_overbooked_cards) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $value }} card(s), the pods' sizes add up to more than the memory."
          description: gpupack top shows which. Delete one of the pods, so that it is placed again.
      - alert: GpupackCardOverrun
        expr: max(gpupack_extender_overrun_cards) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $value }} card(s), a pod above its size has taken memory that is reserved for another."
          description: The pods' GpuOverSize Events show which. Raise that pod's size, or see what keeps it from being evicted.
      - alert: GpupackPinnedCardUnheld
        expr: max(gpupack_extender_unheld_cards) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} card(s) have pinned pods and no holder pod."
          description: The device plugin could give such a card away. See the nodes' HolderFailed Events.

  - name: gpupack-pods
    rules:
      - alert: GpupackPodOverSize
        expr: max by (namespace, pod) (gpupack_pod_memory_over_size_bytes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses {{ $value | humanize1024 }}B more GPU memory than its size."
          description: A size is a reservation, not a cap, so its neighbours are at risk. gpupack top suggests a size.
      - alert: GpupackPodIdle
        expr: min by (namespace, pod) (gpupack_pod_idle) == 1
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has held a GPU for hours without using it."
          description: Scale it down, or give it a fraction of a card.
      - alert: GpupackEvictingOften
        expr: sum by (reason) (increase(gpupack_extender_evictions_total{result="evicted"}[1h])) > 20
        labels: {severity: warning}
        annotations:
          summary: "evictions.{{ $labels.reason }} has evicted more than 20 pods in an hour."
          description: "For which pods, run kubectl get events -A --field-selector reason=GpuEvicted."
      - alert: GpupackLendingShortfalls
        expr: sum(increase(gpupack_extender_shortfalls_total[1h])) > 2
        labels: {severity: warning}
        annotations:
          summary: Lent memory was needed before its borrowers had left, more than twice in an hour.
          description: "The GpuShortfall Events name the lenders. Turn gpupack.io/lend off for those that grow suddenly."
      - alert: GpupackPodsWaiting
        expr: max(gpupack_extender_waiting_pods) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "For half an hour there have been pods that fit on no card: {{ $value }} now."
          description: gpupack explain POD says why one waits.

  - name: gpupack-services
    rules:
      - alert: GpupackSchedulerDown
        expr: absent(gpupack_extender_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gpupack extender is placing pods.
          description: New GPU pods wait. Run gpupack doctor.
      - alert: GpupackBindsFailing
        expr: sum(rate(gpupack_extender_binds_total{result="failed"}[10m])) / sum(rate(gpupack_extender_binds_total[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the extender's binds fail."
          description: The extender's log and the pods' Events give the API server's answer.
      - alert: GpupackWebhookDown
        expr: absent(gpupack_webhook_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of gpupack's webhook is ready.
          description: New GPU pods are refused, or with failurePolicy Ignore go unchecked. Run gpupack doctor.
      - alert: GpupackWebhookErrors
        expr: sum(rate(gpupack_webhook_admissions_total{outcome="error"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpupack's webhook fails on some objects.
          description: Its log has the traceback.
      - alert: GpupackCertificateExpiring
        expr: min(gpupack_webhook_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The webhook's certificate expires in {{ $value | humanizeDuration }}."
          description: It should have been renewed by now. The webhook's log, or cert-manager's, says why not.
      - alert: GpupackReadingsStale
        expr: max(gpupack_extender_stale_nodes) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPU node(s) have missing or old readings."
          description: They rank last, and are filled by declared sizes alone. gpupack doctor names them.
      - alert: GpupackNvmlDown
        expr: >-
          max by (node) (gpupack_agent_nvml_up) == 0
          and on (node) gpupack_agent_hardware_present == 1
          unless on (node) gpupack_agent_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} can't read NVML."
          description: "For the likely cause, run kubectl get gpunode {{ $labels.node }}."
      - alert: GpupackAgentDegraded
        expr: >-
          (max by (node) (gpupack_agent_kubelet_up) == 0 and on (node) gpupack_agent_nvml_up == 1)
          or max by (node) (gpupack_gpu_processes_unmatched and gpupack_gpu_memory_used_bytes) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} can't tell which pod uses which card."
          description: "For what it lacks, see Warnings in kubectl describe gpunode {{ $labels.node }}."
