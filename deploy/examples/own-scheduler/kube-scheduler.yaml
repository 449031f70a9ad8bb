# Step 3: the file for kube-scheduler's --config on each control-plane node, or what to add to the one you have.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
# From 100 nodes on, kube-scheduler shows an extender only a sample, in which no card may have room.
# Looking at every node slows the scheduling of all pods, CPU pods too.
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    preemptVerb: preempt
    # High, because the built-in scores, which CPU pods need, spread pods and would outvote packing.
    weight: 10
    httpTimeout: 30s
    nodeCacheCapable: true
    # Don't add `ignorable: true`: kube-scheduler would then bind a pod that the extender has refused.
    # Only pods that ask for one of these reach the extender, so CPU pods never depend on it.
    # Names are exact. `gpupack doctor` lists those that your nodes offer.
    managedResources:
      - name: nvidia.com/gpu
      - name: nvidia.com/gpu.shared
      - name: nvidia.com/mig-1g.5gb
      - name: nvidia.com/mig-2g.10gb
      - name: gpupack.io/gpu # what pinned pods request
