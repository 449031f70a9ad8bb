# Objects as 0.1.0 stored them at 24a2d70, with pinning: plugin and placeholders.
apiVersion: v1
kind: Node
metadata:
  name: sliced
  uid: c34df3a8-38d0-4a19-be5a-13ab689f2466
  creationTimestamp: '2026-12-31T06:25:36Z'
  labels: {gpupack.io/tried: 'true', kubernetes.io/hostname: sliced, kubernetes.io/os: linux, nvidia.com/gpu.count: '2', nvidia.com/gpu.memory: '23034',
    nvidia.com/gpu.present: 'true', nvidia.com/gpu.product: NVIDIA-L4-SHARED, nvidia.com/gpu.replicas: '4', nvidia.com/gpu.sharing-strategy: time-slicing,
    nvidia.com/mig.capable: 'false', nvidia.com/mig.strategy: single, nvidia.com/mps.capable: 'false'}
  annotations: {gpupack.io/needed: 'true', karpenter.sh/do-not-disrupt: 'true'}
spec: {}
status:
  capacity: {cpu: '64', gpupack.io/gpu: '512', memory: 512Gi, nvidia.com/gpu: '8', pods: '250'}
  allocatable: {cpu: '64', gpupack.io/gpu: '512', memory: 512Gi, nvidia.com/gpu: '8', pods: '250'}
  conditions:
  - {type: Ready, status: 'True', lastHeartbeatTime: null, lastTransitionTime: null, reason: KubeletReady}
  nodeInfo: {machineID: '', systemUUID: 55068ca8-1509-5203-804a-b49870e6ee06, bootID: '', kernelVersion: '', osImage: '',
    containerRuntimeVersion: '', kubeletVersion: v1.34.3, kubeProxyVersion: '', operatingSystem: '', architecture: ''}
---
apiVersion: v1
kind: Node
metadata:
  name: whole
  uid: b4bd192c-4c8b-45d3-83d8-6db302fc7cf2
  creationTimestamp: '2026-12-31T06:25:36Z'
  labels: {gpupack.io/tried: 'true', kubernetes.io/hostname: whole, kubernetes.io/os: linux, nvidia.com/gpu.count: '1', nvidia.com/gpu.memory: '23034',
    nvidia.com/gpu.present: 'true', nvidia.com/gpu.product: NVIDIA-L4, nvidia.com/gpu.replicas: '1', nvidia.com/gpu.sharing-strategy: none,
    nvidia.com/mig.capable: 'false', nvidia.com/mig.strategy: single, nvidia.com/mps.capable: 'false'}
  annotations: {gpupack.io/needed: 'true', karpenter.sh/do-not-disrupt: 'true'}
spec: {}
status:
  capacity: {cpu: '64', gpupack.io/gpu: '512', memory: 512Gi, nvidia.com/gpu: '1', pods: '250'}
  allocatable: {cpu: '64', gpupack.io/gpu: '512', memory: 512Gi, nvidia.com/gpu: '1', pods: '250'}
  conditions:
  - {type: Ready, status: 'True', lastHeartbeatTime: null, lastTransitionTime: null, reason: KubeletReady}
  nodeInfo: {machineID: '', systemUUID: def48208-6b18-5099-a838-dc75735f631c, bootID: '', kernelVersion: '', osImage: '',
    containerRuntimeVersion: '', kubeletVersion: v1.34.3, kubeProxyVersion: '', operatingSystem: '', architecture: ''}
---
apiVersion: gpupack.io/v1alpha1
kind: GpuNode
metadata:
  creationTimestamp: '2026-12-31T06:25:36Z'
  name: sliced
  ownerReferences:
  - {apiVersion: v1, kind: Node, name: sliced, uid: c34df3a8-38d0-4a19-be5a-13ab689f2466}
  uid: 3a753c5b-8664-42d4-9621-de015818a93d
status:
  devices:
  - healthy: true
    index: 0
    memoryMiB: 22500
    model: NVIDIA L4
    parent: ''
    pods:
    - {firstUsedAt: '2026-12-31T06:25:37Z', idleSince: '2026-12-31T06:25:37Z', name: pair, namespace: default, peakMiB: 3000,
      replicas: 0, uid: e2945110-6d01-44d1-8d8b-683e5f496c10, usedMiB: 3000, utilization: 0}
    - {firstUsedAt: '2026-12-31T06:25:37Z', idleSince: '2026-12-31T06:25:37Z', name: unsized, namespace: default, peakMiB: 1000,
      replicas: 0, uid: 2cb05fa9-a641-428d-88af-2019cc4dbe4b, usedMiB: 1000, utilization: 0}
    problem: ''
    replicas: 4
    resource: nvidia.com/gpu
    unmatched: false
    usedMiB: 4000
    utilization: 0
    uuid: GPU-963df5e4-d286-55b4-88ec-bca7f1ffa7c8
  - healthy: true
    index: 1
    memoryMiB: 22500
    model: NVIDIA L4
    parent: ''
    pods:
    - {firstUsedAt: '2026-12-31T06:25:37Z', idleSince: '2026-12-31T06:25:37Z', name: pair, namespace: default, peakMiB: 3000,
      replicas: 0, uid: e2945110-6d01-44d1-8d8b-683e5f496c10, usedMiB: 3000, utilization: 0}
    problem: ''
    replicas: 4
    resource: nvidia.com/gpu
    unmatched: false
    usedMiB: 3000
    utilization: 0
    uuid: GPU-397e8c24-e9d4-51c5-9ebf-1a6ab35e097c
  driverVersion: 580.95.05
  error: ''
  observedAt: '2026-12-31T06:25:37Z'
  plugin: {kind: nvidia, mps: false}
  systemUUID: 55068ca8-1509-5203-804a-b49870e6ee06
  warnings: []
---
apiVersion: gpupack.io/v1alpha1
kind: GpuNode
metadata:
  creationTimestamp: '2026-12-31T06:25:36Z'
  name: whole
  ownerReferences:
  - {apiVersion: v1, kind: Node, name: whole, uid: b4bd192c-4c8b-45d3-83d8-6db302fc7cf2}
  uid: 2df60ce1-37fc-4bee-96ed-2bfb4ed0371c
status:
  devices:
  - healthy: true
    index: 0
    memoryMiB: 22500
    model: NVIDIA L4
    parent: ''
    pods:
    - {firstUsedAt: '2026-12-31T06:25:37Z', idleSince: '2026-12-31T06:25:37Z', name: half, namespace: default, peakMiB: 2000,
      replicas: 0, uid: a630c642-26f5-4de8-9efc-d3821ac59809, usedMiB: 2000, utilization: 0}
    - {name: gpupack-holder-72fa9b749b23, namespace: gpupack-system, peakMiB: 0, replicas: 1, uid: 3ed5928f-dc97-4db9-a66c-5f91540402ae,
      usedMiB: 0, utilization: 0}
    problem: ''
    replicas: 1
    resource: nvidia.com/gpu
    unmatched: false
    usedMiB: 2000
    utilization: 0
    uuid: GPU-27d42643-a328-54eb-ab02-96f0aa893b2a
  driverVersion: 580.95.05
  error: ''
  observedAt: '2026-12-31T06:25:37Z'
  plugin: {kind: nvidia}
  systemUUID: def48208-6b18-5099-a838-dc75735f631c
  warnings: []
---
apiVersion: v1
kind: Pod
metadata:
  name: half
  namespace: default
  uid: a630c642-26f5-4de8-9efc-d3821ac59809
  creationTimestamp: '2026-12-31T06:25:36Z'
  annotations: {gpupack.io/admitted: 'true', gpupack.io/cards: GPU-27d42643-a328-54eb-ab02-96f0aa893b2a, gpupack.io/fraction: '0.5',
    gpupack.io/placement: 'Pinned to GPU-27d42643-a328-54eb-ab02-96f0aa893b2a (NVIDIA L4, unshared) on whole. Its size is
      11250 MiB, which leaves at least 11250 of 22500 MiB free (strategy: pack).', gpupack.io/requested-resource: any, lab/uses-mib: '2000'}
spec:
  volumes:
  - name: kube-api-access-sz72z
    projected:
      sources:
      - serviceAccountToken: {expirationSeconds: 3607, path: token}
      - configMap:
          name: kube-root-ca.crt
          items:
          - {key: ca.crt, path: ca.crt}
      - downwardAPI:
          items:
          - path: namespace
            fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
      defaultMode: 420
  containers:
  - name: main
    image: simulated
    resources:
      limits: {gpupack.io/gpu: '1'}
      requests: {gpupack.io/gpu: '1'}
    volumeMounts:
    - {name: kube-api-access-sz72z, readOnly: true, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {kubernetes.io/hostname: whole, nvidia.com/gpu.present: 'true'}
  serviceAccountName: default
  serviceAccount: default
  nodeName: whole
  securityContext: {}
  schedulerName: gpupack-scheduler
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - {type: ContainersReady, status: 'True', lastProbeTime: null, lastTransitionTime: null}
  - {type: Ready, status: 'True', lastProbeTime: null, lastTransitionTime: null}
  - {type: PodScheduled, status: 'True', lastProbeTime: null, lastTransitionTime: '2026-12-31T06:25:36Z'}
  startTime: '2026-12-31T06:25:36Z'
  qosClass: BestEffort
---
apiVersion: v1
kind: Pod
metadata:
  name: pair
  namespace: default
  uid: e2945110-6d01-44d1-8d8b-683e5f496c10
  creationTimestamp: '2026-12-31T06:25:36Z'
  annotations: {gpupack.io/admitted: 'true', gpupack.io/cards: 'GPU-963df5e4-d286-55b4-88ec-bca7f1ffa7c8,GPU-397e8c24-e9d4-51c5-9ebf-1a6ab35e097c',
    gpupack.io/memory: 12Gi, gpupack.io/placement: 'Pinned to GPU-963df5e4-d286-55b4-88ec-bca7f1ffa7c8 and GPU-397e8c24-e9d4-51c5-9ebf-1a6ab35e097c
      (NVIDIA L4, time-slicing) on sliced. Its size is 12288 MiB, which leaves at least 10212 of 22500 MiB free (strategy:
      pack).', gpupack.io/requested-resource: nvidia.com/gpu, lab/uses-mib: '3000'}
spec:
  volumes:
  - name: kube-api-access-9g5p9
    projected:
      sources:
      - serviceAccountToken: {expirationSeconds: 3607, path: token}
      - configMap:
          name: kube-root-ca.crt
          items:
          - {key: ca.crt, path: ca.crt}
      - downwardAPI:
          items:
          - path: namespace
            fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
      defaultMode: 420
  containers:
  - name: main
    image: simulated
    resources:
      limits: {gpupack.io/gpu: '2'}
      requests: {gpupack.io/gpu: '2'}
    volumeMounts:
    - {name: kube-api-access-9g5p9, readOnly: true, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {kubernetes.io/hostname: sliced, nvidia.com/gpu.present: 'true'}
  serviceAccountName: default
  serviceAccount: default
  nodeName: sliced
  securityContext: {}
  schedulerName: gpupack-scheduler
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - {type: ContainersReady, status: 'True', lastProbeTime: null, lastTransitionTime: null}
  - {type: Ready, status: 'True', lastProbeTime: null, lastTransitionTime: null}
  - {type: PodScheduled, status: 'True', lastProbeTime: null, lastTransitionTime: '2026-12-31T06:25:36Z'}
  startTime: '2026-12-31T06:25:36Z'
  qosClass: BestEffort
---
apiVersion: v1
kind: Pod
metadata:
  name: unsized
  namespace: default
  uid: 2cb05fa9-a641-428d-88af-2019cc4dbe4b
  creationTimestamp: '2026-12-31T06:25:36Z'
  annotations: {gpupack.io/admitted: 'true', gpupack.io/cards: GPU-963df5e4-d286-55b4-88ec-bca7f1ffa7c8, gpupack.io/placement: 'Pinned
      to GPU-963df5e4-d286-55b4-88ec-bca7f1ffa7c8 (NVIDIA L4, time-slicing) on sliced. It has no size, so it is expected to
      use its share of the card, which leaves at least 4587 of 22500 MiB free; such pods go where there is most room.', gpupack.io/requested-resource: nvidia.com/gpu,
    lab/uses-mib: '1000'}
spec:
  volumes:
  - name: kube-api-access-8gzt2
    projected:
      sources:
      - serviceAccountToken: {expirationSeconds: 3607, path: token}
      - configMap:
          name: kube-root-ca.crt
          items:
          - {key: ca.crt, path: ca.crt}
      - downwardAPI:
          items:
          - path: namespace
            fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
      defaultMode: 420
  containers:
  - name: main
    image: simulated
    resources:
      limits: {gpupack.io/gpu: '1'}
      requests: {gpupack.io/gpu: '1'}
    volumeMounts:
    - {name: kube-api-access-8gzt2, readOnly: true, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {kubernetes.io/hostname: sliced, nvidia.com/gpu.present: 'true'}
  serviceAccountName: default
  serviceAccount: default
  nodeName: sliced
  securityContext: {}
  schedulerName: gpupack-scheduler
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - {type: ContainersReady, status: 'True', lastProbeTime: null, lastTransitionTime: null}
  - {type: Ready, status: 'True', lastProbeTime: null, lastTransitionTime: null}
  - {type: PodScheduled, status: 'True', lastProbeTime: null, lastTransitionTime: '2026-12-31T06:25:36Z'}
  startTime: '2026-12-31T06:25:36Z'
  qosClass: BestEffort
---
apiVersion: v1
kind: Pod
metadata:
  name: urgent
  namespace: default
  uid: 22f20a01-43af-4bde-882b-aadbb6c405c2
  creationTimestamp: '2026-12-31T06:25:36Z'
  annotations: {gpupack.io/admitted: 'true', gpupack.io/kept-room: '{"node":"sliced","cards":["GPU-397e8c24-e9d4-51c5-9ebf-1a6ab35e097c"],"upToPriority":999}',
    gpupack.io/memory: 20Gi, gpupack.io/requested-resource: nvidia.com/gpu}
spec:
  volumes:
  - name: kube-api-access-vgpps
    projected:
      sources:
      - serviceAccountToken: {expirationSeconds: 3607, path: token}
      - configMap:
          name: kube-root-ca.crt
          items:
          - {key: ca.crt, path: ca.crt}
      - downwardAPI:
          items:
          - path: namespace
            fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
      defaultMode: 420
  containers:
  - name: main
    image: simulated
    resources:
      limits: {gpupack.io/gpu: '1'}
      requests: {gpupack.io/gpu: '1'}
    volumeMounts:
    - {name: kube-api-access-vgpps, readOnly: true, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {nvidia.com/gpu.present: 'true'}
  serviceAccountName: default
  serviceAccount: default
  securityContext: {}
  schedulerName: gpupack-scheduler
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  priorityClassName: urgent
  priority: 1000
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Pending
  conditions:
  - {type: PodScheduled, observedGeneration: 1, status: 'False', lastProbeTime: null, lastTransitionTime: '2026-12-31T06:25:36Z',
    reason: Unschedulable, message: '0/2 nodes are available: 2 node(s) had too little free GPU memory. preemption: [expected
      at least one victim pod on node "sliced", expected at least one victim pod on node "whole"]'}
  qosClass: BestEffort
---
apiVersion: v1
kind: Pod
metadata:
  name: gpupack-holder-72fa9b749b23
  namespace: gpupack-system
  uid: 3ed5928f-dc97-4db9-a66c-5f91540402ae
  creationTimestamp: '2026-12-31T06:25:36Z'
  labels: {app.kubernetes.io/component: holder, app.kubernetes.io/name: gpupack, gpupack.io/holder: 'true'}
  ownerReferences:
  - {apiVersion: v1, kind: ConfigMap, name: gpupack-holders, uid: 9ea2021e-954c-48a5-8e54-7449a4b22d67, controller: true}
spec:
  containers:
  - name: holder
    image: registry.k8s.io/pause:3.10
    env:
    - {name: NVIDIA_VISIBLE_DEVICES, value: void}
    resources:
      limits: {cpu: 100m, memory: 64Mi, nvidia.com/gpu: '1'}
      requests: {cpu: '0', memory: '0', nvidia.com/gpu: '1'}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: IfNotPresent
    securityContext:
      capabilities:
        drop: [ALL]
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
  restartPolicy: Always
  terminationGracePeriodSeconds: 0
  dnsPolicy: ClusterFirst
  serviceAccountName: default
  serviceAccount: default
  automountServiceAccountToken: false
  nodeName: whole
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  schedulerName: default-scheduler
  tolerations:
  - {operator: Exists}
  priorityClassName: gpupack-holder
  priority: 1000000000
  enableServiceLinks: false
  preemptionPolicy: Never
status:
  phase: Running
  conditions:
  - {type: ContainersReady, status: 'True', lastProbeTime: null, lastTransitionTime: null}
  - {type: Ready, status: 'True', lastProbeTime: null, lastTransitionTime: null}
  startTime: '2026-12-31T06:25:36Z'
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  name: gpupack-placeholder-0057654d4f-1
  namespace: gpupack-system
  uid: af84b576-51af-42da-88a6-67f06e74f198
  creationTimestamp: '2026-12-31T06:25:38Z'
  labels: {app.kubernetes.io/component: placeholder, app.kubernetes.io/name: gpupack, gpupack.io/placeholder: 'true'}
  ownerReferences:
  - {apiVersion: v1, kind: ConfigMap, name: gpupack-holders, uid: 9ea2021e-954c-48a5-8e54-7449a4b22d67, controller: true}
spec:
  containers:
  - name: placeholder
    image: registry.k8s.io/pause:3.10
    env:
    - {name: NVIDIA_VISIBLE_DEVICES, value: void}
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {cpu: '0', memory: '0', nvidia.com/gpu: '1'}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: IfNotPresent
    securityContext:
      capabilities:
        drop: [ALL]
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
  restartPolicy: Always
  terminationGracePeriodSeconds: 0
  dnsPolicy: ClusterFirst
  nodeSelector: {nvidia.com/gpu.present: 'true'}
  serviceAccountName: default
  serviceAccount: default
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - {key: gpupack.io/tried, operator: DoesNotExist}
  schedulerName: gpupack-scheduler
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  priority: 0
  enableServiceLinks: false
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Pending
  conditions:
  - {type: PodScheduled, observedGeneration: 1, status: 'False', lastProbeTime: null, lastTransitionTime: '2026-12-31T06:25:38Z',
    reason: Unschedulable, message: '0/2 nodes are available: 2 node(s) didn''t match Pod''s node affinity/selector. no new
      claims to deallocate, preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling.'}
  qosClass: BestEffort
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: quarters, namespace: default, uid: 0f2a8b84-260e-4726-8858-4f3a6da93f81, creationTimestamp: '2026-12-31T06:25:36Z'}
spec:
  replicas: 0
  selector:
    matchLabels: {app: quarters}
  template:
    metadata:
      labels: {app: quarters}
      annotations: {gpupack.io/gpu-limit: main=0.25}
    spec:
      containers:
      - name: main
        image: simulated
        resources:
          limits: {nvidia.com/gpu: '0'}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        imagePullPolicy: Always
      restartPolicy: Always
      terminationGracePeriodSeconds: 30
      dnsPolicy: ClusterFirst
      securityContext: {}
      schedulerName: default-scheduler
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 25%, maxSurge: 25%}
  revisionHistoryLimit: 10
  progressDeadlineSeconds: 600
status: {}
