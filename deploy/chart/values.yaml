# No image is published: build one, push it, and name it here (docs/install.md).
image:
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: my-registry}]
imagePullSecrets: []

# The settings file of all three services (docs/settings.md). Its namespace is always the release's.
# Such as {mode: audit, evictions: {idle: true}}
settings: {}

# Gives the agent a SecurityContextConstraints of its own, and leaves the choice of UID to OpenShift.
openshift:
  enabled: false

certificates:
  # Who issues the webhook's certificate: builtin (the webhook itself), cert-manager, or openshift (the service CA).
  provider: builtin
  # For cert-manager, such as {kind: ClusterIssuer, name: corp}. Default: a CA made for gpupack.
  issuerRef: {}

webhook:
  # false is the off switch: new pods are left alone, and those already routed are still placed.
  enabled: true
  # While the webhook is down, Fail refuses new GPU pods and Ignore admits them unchecked. CPU pods are never refused.
  failurePolicy: Fail
  timeoutSeconds: 5
  # Namespaces to leave alone, besides the release's and the system's.
  excludeNamespaces: []
  replicas: 2
  # A private GKE cluster's firewall lets the API server reach pods on 10250, but not on 8443.
  port: 8443
  probePort: 8080
  # For clusters whose API server can't reach the pod network, such as EKS with an overlay CNI.
  hostNetwork: false
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  # Default: gpupack-service, which no workload preempts and which preempts none.
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  podLabels: {}

scheduler:
  # false if you add the extender to your own kube-scheduler (deploy/examples/own-scheduler).
  enabled: true
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    # Default: the cluster's version. `helm template` knows that only from --kube-version.
    # Set it under Argo CD, which passes no patch number, so that the default would end in .0.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # Also binds system:kube-scheduler, for a Kubernetes whose scheduler reads more than this chart knows of.
  # That role may write the default scheduler's Lease.
  builtinRole: false
  # Gives the Lease's renewals the API server's priority level for leader elections.
  flowSchema: true
  extraArgs: []
  # Both containers cache every pod and node, so their memory follows the cluster's size and has no limit.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  extender:
    # How long the extender may take to read the cluster before it is restarted.
    startupSeconds: 600
    resources:
      requests: {cpu: 100m, memory: 256Mi}
  # Default: gpupack-service, which no workload preempts and which preempts none.
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  podLabels: {}

agent:
  # How NVML gets into the agent's container (docs/install.md):
  #   legacy  from NVIDIA's runtime if that is the node's default, and else, if privileged, from the node's driver
  #   cdi     through the runtime class `nvidia`: GPU Operator 25.10 and later
  #   nri     through a pod annotation: GPU Operator with cdi.nriPluginEnabled
  #   host    from the node's folder `driverLibraries`: GKE
  #   dra     through a claim: NVIDIA's DRA driver, with no device plugin
  runtime: legacy
  # In a cluster that has both kinds of node: the labels of those that serve their GPUs through DRA.
  draNodeSelector: {}
  # Default: nvidia for cdi, otherwise none.
  runtimeClassName: ""
  driverLibraries: /home/kubernetes/bin/nvidia/lib64
  kubeletRoot: /var/lib/kubelet
  # MIG cards, SELinux nodes and `runtime: host` need it. false drops every capability.
  privileged: true
  resources:
    requests: {cpu: 25m, memory: 160Mi}
    limits: {memory: 384Mi}
  # Default: gpupack-service, which no workload preempts and which preempts none.
  priorityClassName: ""
  # Default: settings.selector if that is a map, else the GPU Operator's label for cdi, nri and dra, else GKE's for
  # host. With none of these it runs on every node, since a GPU node may have no label at all.
  nodeSelector: {}
  # In addition to settings.tolerations.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
    - {key: sku, value: gpu}
  affinity: {}
  podAnnotations: {}
  podLabels: {}

monitoring:
  # The label with a GPU pod's namespace, for the alerts and the dashboard. It is exported_namespace
  # in a Prometheus that enforces `namespace`, as OpenShift's for user workloads does.
  namespaceLabel: namespace
  # These two need the Prometheus Operator. The labels are those that your Prometheus selects by.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
