# For `promtool test rules`. Each alert is first quiet, and then fires for just what it should.
rule_files: [../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: "GpupackGpuUnhealthy: only the unhealthy card"
    interval: 1m
    input_series:
      - {series: 'gpupack_gpu_healthy{node="gpu1", uuid="GPU-a"}', values: 1 0x9}
      - {series: 'gpupack_gpu_healthy{node="gpu1", uuid="GPU-b"}', values: 1x10}
      - {series: 'gpupack_gpu_healthy{node="gpu1", uuid="GPU-c"}', values: 1 0x9}
      - {series: 'gpupack_gpu_fatal_xid{node="gpu1", uuid="GPU-c"}', values: 0 79x9}
    alert_rule_test:
      - {alertname: GpupackGpuUnhealthy, eval_time: 1m}
      - alertname: GpupackGpuUnhealthy
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, node: gpu1, uuid: GPU-a}
            exp_annotations:
              summary: "GPU-a on gpu1 is lost, hung or withdrawn."
              description: "New pods are kept away from it. To move its pods, run gpupack drain gpu1 --card GPU-a."
          - exp_labels: {severity: critical, node: gpu1, uuid: GPU-c}
            exp_annotations:
              summary: "GPU-c on gpu1 has had Xid 79."
              description: "New pods are kept away from it. To move its pods, run gpupack drain gpu1 --card GPU-c."

  - name: "GpupackLendingShortfalls: not for one"
    interval: 10m
    input_series:
      - {series: gpupack_extender_shortfalls_total, values: 0 1 1 1 1 1 1 5}
    alert_rule_test:
      - {alertname: GpupackLendingShortfalls, eval_time: 50m}
      - alertname: GpupackLendingShortfalls
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Lent memory was needed before its borrowers had left, more than twice in an hour.
              description: "The GpuShortfall Events name the lenders. Turn gpupack.io/lend off for those that grow suddenly."

  - name: "GpupackGpuHot: only the hot card"
    interval: 1m
    input_series:
      - {series: 'gpupack_gpu_temperature_celsius{node="gpu1", uuid="GPU-a"}', values: 90x20}
      - {series: 'gpupack_gpu_temperature_celsius{node="gpu1", uuid="GPU-b"}', values: 80x20}
    alert_rule_test:
      - {alertname: GpupackGpuHot, eval_time: 9m}
      - alertname: GpupackGpuHot
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: gpu1, uuid: GPU-a}
            exp_annotations:
              summary: "GPU-a on gpu1 is at 90 degrees Celsius."
              description: "Most cards slow down near this temperature. Check the node's fans and air flow."

  - name: "GpupackSharedGpuMemoryFull: not a card that one pod fills beside a holder"
    interval: 1m
    input_series:
      - {series: 'gpupack_gpu_memory_used_bytes{node="gpu1", uuid="GPU-a"}', values: 99x20}
      - {series: 'gpupack_gpu_memory_total_bytes{node="gpu1", uuid="GPU-a"}', values: 100x20}
      - {series: 'gpupack_pod_memory_used_bytes{node="gpu1", uuid="GPU-a", namespace="ml", pod="a"}', values: 50x20}
      - {series: 'gpupack_pod_memory_used_bytes{node="gpu1", uuid="GPU-a", namespace="ml", pod="b"}', values: 49x20}
      - {series: 'gpupack_gpu_memory_used_bytes{node="gpu1", uuid="GPU-b"}', values: 99x20}
      - {series: 'gpupack_gpu_memory_total_bytes{node="gpu1", uuid="GPU-b"}', values: 100x20}
      - {series: 'gpupack_pod_memory_used_bytes{node="gpu1", uuid="GPU-b", pod="c"}', values: 99x20}
      - {series: 'gpupack_pod_memory_used_bytes{node="gpu1", uuid="GPU-b", pod="holder"}', values: 0x20}
    alert_rule_test:
      - {alertname: GpupackSharedGpuMemoryFull, eval_time: 9m}
      - alertname: GpupackSharedGpuMemoryFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: gpu1, uuid: GPU-a}
            exp_annotations:
              summary: "GPU-a on gpu1 is shared and 99% full."
              description: "The next allocation by any of its pods may fail. gpupack top shows who uses what."

  - name: "GpupackCardOverbooked: once, though both replicas see it"
    interval: 1m
    input_series:
      - {series: 'gpupack_extender_overbooked_cards{instance="a"}', values: 2x10}
      - {series: 'gpupack_extender_overbooked_cards{instance="b"}', values: 2x10}
    alert_rule_test:
      - {alertname: GpupackCardOverbooked, eval_time: 4m}
      - alertname: GpupackCardOverbooked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "On 2 card(s), the pods' sizes add up to more than the memory."
              description: "gpupack top shows which. Delete one of the pods, so that it is placed again."

  - name: "GpupackCardOverrun: not for an overrun that an eviction ends"
    interval: 1m
    input_series:
      - {series: 'gpupack_extender_overrun_cards', values: 1 1 0 1x10}
    alert_rule_test:
      - {alertname: GpupackCardOverrun, eval_time: 6m}
      - alertname: GpupackCardOverrun
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "On 1 card(s), a pod above its size has taken memory that is reserved for another."
              description: "The pods' GpuOverSize Events show which. Raise that pod's size, or see what keeps it from being evicted."

  - name: "GpupackEvictingOften: by setting, and not for dry runs"
    interval: 1m
    input_series:
      - {series: 'gpupack_extender_evictions_total{reason="idle",result="evicted"}', values: 0+1x60}
      - {series: 'gpupack_extender_evictions_total{reason="preempt",result="evicted"}', values: 0x30 3x30}
      - {series: 'gpupack_extender_evictions_total{reason="preempt",result="dry_run"}', values: 0+5x60}
    alert_rule_test:
      - {alertname: GpupackEvictingOften, eval_time: 10m}
      - alertname: GpupackEvictingOften
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, reason: idle}
            exp_annotations:
              summary: "evictions.idle has evicted more than 20 pods in an hour."
              description: "For which pods, run kubectl get events -A --field-selector reason=GpuEvicted."

  - name: "GpupackPinnedCardUnheld: not while a holder is being replaced"
    interval: 1m
    input_series:
      - {series: 'gpupack_extender_unheld_cards', values: 1 1 0 1x10}
    alert_rule_test:
      - {alertname: GpupackPinnedCardUnheld, eval_time: 6m}
      - alertname: GpupackPinnedCardUnheld
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "1 card(s) have pinned pods and no holder pod."
              description: "The device plugin could give such a card away. See the nodes' HolderFailed Events."

  - name: "GpupackPodOverSize: only the pod above its size"
    interval: 1m
    input_series:
      - {series: 'gpupack_pod_memory_over_size_bytes{namespace="ml", pod="a"}', values: 1073741824x10}
      - {series: 'gpupack_pod_memory_over_size_bytes{namespace="ml", pod="b"}', values: 0x10}
    alert_rule_test:
      - {alertname: GpupackPodOverSize, eval_time: 4m}
      - alertname: GpupackPodOverSize
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, pod: a}
            exp_annotations:
              summary: "ml/a uses 1GiB more GPU memory than its size."
              description: "A size is a reservation, not a cap, so its neighbours are at risk. gpupack top suggests a size."

  - name: "GpupackPodIdle: not a pod that works on one of its cards"
    interval: 1m
    input_series:
      - {series: 'gpupack_pod_idle{node="gpu1", uuid="GPU-a", namespace="ml", pod="a"}', values: 1x250}
      - {series: 'gpupack_pod_idle{node="gpu1", uuid="GPU-a", namespace="ml", pod="b"}', values: 1x250}
      - {series: 'gpupack_pod_idle{node="gpu1", uuid="GPU-b", namespace="ml", pod="b"}', values: 0x250}
    alert_rule_test:
      - {alertname: GpupackPodIdle, eval_time: 3h}
      - alertname: GpupackPodIdle
        eval_time: 4h1m
        exp_alerts:
          - exp_labels: {severity: info, namespace: ml, pod: a}
            exp_annotations:
              summary: "ml/a has held a GPU for hours without using it."
              description: "Scale it down, or give it a fraction of a card."

  - name: "GpupackPodsWaiting: only a lasting queue"
    interval: 1m
    input_series:
      - {series: 'gpupack_extender_waiting_pods', values: 3x40}
    alert_rule_test:
      - {alertname: GpupackPodsWaiting, eval_time: 29m}
      - alertname: GpupackPodsWaiting
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "For half an hour there have been pods that fit on no card: 3 now."
              description: "gpupack explain POD says why one waits."

  - name: "GpupackSchedulerDown: a standby that doesn't take over"
    interval: 1m
    input_series:
      - {series: 'gpupack_extender_leader{instance="a"}', values: 1x9 stale}
      - {series: 'gpupack_extender_leader{instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: GpupackSchedulerDown, eval_time: 9m}
      - alertname: GpupackSchedulerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No gpupack extender is placing pods."
              description: "New GPU pods wait. Run gpupack doctor."

  - name: "GpupackBindsFailing: failures count, and refusals don't"
    interval: 1m
    input_series:
      - {series: 'gpupack_extender_binds_total{result="bound"}', values: 0+1x60}
      - {series: 'gpupack_extender_binds_total{result="refused"}', values: 0+1x60}
      - {series: 'gpupack_extender_binds_total{result="failed"}', values: 0x20 2+2x39}
    alert_rule_test:
      - {alertname: GpupackBindsFailing, eval_time: 20m}
      - alertname: GpupackBindsFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "50% of the extender's binds fail."
              description: "The extender's log and the pods' Events give the API server's answer."

  - name: "GpupackWebhookDown: only when the last ready replica goes, pod and all"
    interval: 1m
    input_series:
      - {series: 'gpupack_webhook_ready{instance="a"}', values: 0x12 stale}
      - {series: 'gpupack_webhook_ready{instance="b"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: GpupackWebhookDown, eval_time: 9m}
      - alertname: GpupackWebhookDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of gpupack's webhook is ready."
              description: "New GPU pods are refused, or with failurePolicy Ignore go unchecked. Run gpupack doctor."

  - name: "GpupackWebhookErrors: errors count, and refusals don't"
    interval: 1m
    input_series:
      - {series: 'gpupack_webhook_admissions_total{outcome="refused"}', values: 0+1x60}
      - {series: 'gpupack_webhook_admissions_total{outcome="error"}', values: 0x20 1+1x39}
    alert_rule_test:
      - {alertname: GpupackWebhookErrors, eval_time: 20m}
      - alertname: GpupackWebhookErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "gpupack's webhook fails on some objects."
              description: "Its log has the traceback."

  - name: "GpupackCertificateExpiring: from a week ahead"
    interval: 1m
    input_series:
      - {series: 'gpupack_webhook_certificate_expiry_timestamp_seconds', values: 612000x200}
    alert_rule_test:
      - {alertname: GpupackCertificateExpiring, eval_time: 2h}
      - alertname: GpupackCertificateExpiring
        eval_time: 3h10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The webhook's certificate expires in 6d 22h 50m 0s."
              description: "It should have been renewed by now. The webhook's log, or cert-manager's, says why not."

  - name: "GpupackReadingsStale: not for the length of a driver upgrade"
    interval: 1m
    input_series:
      - {series: 'gpupack_extender_stale_nodes', values: 1x40}
    alert_rule_test:
      - {alertname: GpupackReadingsStale, eval_time: 29m}
      - alertname: GpupackReadingsStale
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "1 GPU node(s) have missing or old readings."
              description: "They rank last, and are filled by declared sizes alone. gpupack doctor names them."

  - name: "GpupackNvmlDown: not on a CPU node, nor during maintenance"
    interval: 1m
    input_series:
      - {series: 'gpupack_agent_nvml_up{node="gpu1"}', values: 0x20}
      - {series: 'gpupack_agent_hardware_present{node="gpu1"}', values: 1x20}
      - {series: 'gpupack_agent_paused{node="gpu1"}', values: 0x20}
      - {series: 'gpupack_agent_nvml_up{node="cpu"}', values: 0x20}
      - {series: 'gpupack_agent_hardware_present{node="cpu"}', values: 0x20}
      - {series: 'gpupack_agent_paused{node="cpu"}', values: 0x20}
      - {series: 'gpupack_agent_nvml_up{node="upgrading"}', values: 0x20}
      - {series: 'gpupack_agent_hardware_present{node="upgrading"}', values: 1x20}
      - {series: 'gpupack_agent_paused{node="upgrading"}', values: 1x20}
    alert_rule_test:
      - {alertname: GpupackNvmlDown, eval_time: 9m}
      - alertname: GpupackNvmlDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: gpu1}
            exp_annotations:
              summary: "The agent on gpu1 can't read NVML."
              description: "For the likely cause, run kubectl get gpunode gpu1."

  - name: "GpupackAgentDegraded: no socket or untraceable processes, but not a lost card"
    interval: 1m
    input_series:
      - {series: 'gpupack_agent_kubelet_up{node="gpu1"}', values: 0x20}
      - {series: 'gpupack_agent_nvml_up{node="gpu1"}', values: 1x20}
      - {series: 'gpupack_gpu_processes_unmatched{node="gpu2"}', values: 1x20}
      - {series: 'gpupack_gpu_memory_used_bytes{node="gpu2"}', values: 9x20}
      - {series: 'gpupack_gpu_processes_unmatched{node="lost"}', values: 1x20}
    alert_rule_test:
      - {alertname: GpupackAgentDegraded, eval_time: 14m}
      - alertname: GpupackAgentDegraded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: gpu1}
            exp_annotations:
              summary: "The agent on gpu1 can't tell which pod uses which card."
              description: "For what it lacks, see Warnings in kubectl describe gpunode gpu1."
          - exp_labels: {severity: warning, node: gpu2}
            exp_annotations:
              summary: "The agent on gpu2 can't tell which pod uses which card."
              description: "For what it lacks, see Warnings in kubectl describe gpunode gpu2."
