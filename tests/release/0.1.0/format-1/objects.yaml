# Objects in the form that 0.1.0 wrote them. The Secret's keys were made for this test and protect nothing.
apiVersion: v1
kind: Node
metadata:
  name: sliced
  labels:
    nvidia.com/gpu.present: 'true'
    nvidia.com/gpu.replicas: '4'
    nvidia.com/gpu.count: '2'
status:
  capacity:
    nvidia.com/gpu: '8'
    cpu: '16'
    memory: 64Gi
  allocatable:
    nvidia.com/gpu: '8'
    cpu: '16'
    memory: 64Gi
---
apiVersion: v1
kind: Node
metadata:
  name: whole
  labels:
    nvidia.com/gpu.present: 'true'
    nvidia.com/gpu.replicas: '1'
    nvidia.com/gpu.count: '3'
status:
  capacity:
    nvidia.com/gpu: '3'
    cpu: '16'
    memory: 64Gi
  allocatable:
    nvidia.com/gpu: '3'
    cpu: '16'
    memory: 64Gi
---
apiVersion: gpupack.io/v1alpha1
kind: GpuNode
metadata:
  name: sliced
status:
  observedAt: '2026-12-01T12:00:00Z'
  error: ''
  warnings: []
  driverVersion: 580.95.05
  devices:
  - uuid: GPU-a
    parent: ''
    index: 0
    model: NVIDIA L4
    resource: nvidia.com/gpu
    replicas: 4
    healthy: true
    problem: ''
    memoryMiB: 22500
    usedMiB: 8000
    utilization: 20
    unmatched: false
    pods:
    - namespace: default
      name: sized
      uid: uid-sized
      replicas: 1
      usedMiB: 5000
      peakMiB: 5100
      utilization: 10
      firstUsedAt: '2026-12-01T11:00:00Z'
    - namespace: default
      name: unsized
      uid: uid-unsized
      replicas: 1
      usedMiB: 3000
      peakMiB: 3100
      utilization: 10
      firstUsedAt: '2026-12-01T11:00:00Z'
      idleSince: '2026-12-01T11:55:00Z'
  - uuid: GPU-b
    parent: ''
    index: 1
    model: NVIDIA L4
    resource: nvidia.com/gpu
    replicas: 4
    healthy: true
    problem: ''
    memoryMiB: 22500
    usedMiB: 3064
    utilization: 20
    unmatched: false
    pods:
    - namespace: default
      name: quarter
      uid: uid-quarter
      replicas: 1
      usedMiB: 1000
      peakMiB: 1100
      utilization: 10
      firstUsedAt: '2026-12-01T11:00:00Z'
---
apiVersion: gpupack.io/v1alpha1
kind: GpuNode
metadata:
  name: whole
status:
  observedAt: '2026-12-01T12:00:00Z'
  error: ''
  warnings: []
  driverVersion: 580.95.05
  devices:
  - uuid: GPU-c
    parent: ''
    index: 0
    model: NVIDIA L4
    resource: nvidia.com/gpu
    replicas: 1
    healthy: true
    problem: ''
    memoryMiB: 22500
    usedMiB: 11000
    utilization: 20
    unmatched: false
    pods:
    - namespace: gpupack-system
      name: gpupack-holder-0123456789ab
      uid: uid-holder
      replicas: 1
      usedMiB: 0
      peakMiB: 0
      utilization: 0
    - namespace: default
      name: pinned-env
      uid: uid-pinned-env
      replicas: 0
      usedMiB: 2000
      peakMiB: 2100
      utilization: 10
      firstUsedAt: '2026-12-01T11:00:00Z'
    - namespace: default
      name: pinned-cdi
      uid: uid-pinned-cdi
      replicas: 0
      usedMiB: 9000
      peakMiB: 9100
      utilization: 10
      firstUsedAt: '2026-12-01T11:00:00Z'
  - uuid: GPU-d
    parent: ''
    index: 1
    model: NVIDIA L4
    resource: nvidia.com/gpu
    replicas: 1
    healthy: true
    problem: ''
    memoryMiB: 22500
    usedMiB: 0
    utilization: 20
    unmatched: false
    pods: []
  - uuid: GPU-e
    parent: ''
    index: 2
    model: NVIDIA L4
    resource: nvidia.com/gpu
    replicas: 1
    healthy: false
    problem: 'Xid 79: the card reported a fatal error'
    memoryMiB: 22500
    usedMiB: 0
    utilization: 20
    unmatched: false
    pods: []
---
apiVersion: v1
kind: Pod
metadata:
  name: sized
  namespace: default
  annotations:
    gpupack.io/memory: 6Gi
    gpupack.io/compute: '30'
    gpupack.io/strategy: spread
    gpupack.io/models: L4
    gpupack.io/exclude-models: T4
    gpupack.io/sharing: time-slicing,mps
    gpupack.io/admitted: 'true'
    gpupack.io/placement: Placed on sliced.
    gpupack.io/retry: '1796126000.250'
  uid: uid-sized
spec:
  containers:
  - name: main
    image: app
    resources:
      limits:
        nvidia.com/gpu: 1
  tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
  nodeSelector:
    nvidia.com/gpu.present: 'true'
  schedulerName: gpupack-scheduler
  nodeName: sliced
status:
  phase: Running
  startTime: '2026-12-01T10:00:00Z'
---
apiVersion: v1
kind: Pod
metadata:
  name: quarter
  namespace: default
  annotations:
    gpupack.io/fraction: '0.25'
    gpupack.io/admitted: 'true'
    gpupack.io/placement: Placed on sliced.
    gpupack.io/retry: '1796126000.250'
  uid: uid-quarter
spec:
  containers:
  - name: main
    image: app
    resources:
      limits:
        nvidia.com/gpu: '1'
      requests:
        nvidia.com/gpu: '1'
  tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
  nodeSelector:
    nvidia.com/gpu.present: 'true'
  schedulerName: gpupack-scheduler
  nodeName: sliced
status:
  phase: Running
  startTime: '2026-12-01T10:00:00Z'
---
apiVersion: v1
kind: Pod
metadata:
  name: unsized
  namespace: default
  annotations:
    gpupack.io/admitted: 'true'
    gpupack.io/placement: Placed on sliced.
    gpupack.io/retry: '1796126000.250'
  uid: uid-unsized
spec:
  containers:
  - name: main
    image: app
    resources:
      limits:
        nvidia.com/gpu: 1
  tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
  nodeSelector:
    nvidia.com/gpu.present: 'true'
  schedulerName: gpupack-scheduler
  nodeName: sliced
status:
  phase: Running
  startTime: '2026-12-01T10:00:00Z'
---
apiVersion: v1
kind: Pod
metadata:
  name: pinned-env
  namespace: default
  annotations:
    gpupack.io/fraction: '0.25'
    gpupack.io/admitted: 'true'
    gpupack.io/placement: Placed on whole.
    gpupack.io/retry: '1796126000.250'
    gpupack.io/cards: GPU-c
  uid: uid-pinned-env
spec:
  containers:
  - name: main
    image: app
    resources:
      limits:
        gpupack.io/shared-gpu: '1'
      requests:
        gpupack.io/shared-gpu: '1'
    env:
    - name: NVIDIA_VISIBLE_DEVICES
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.annotations['gpupack.io/cards']
  tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
  nodeSelector:
    nvidia.com/gpu.present: 'true'
  schedulerName: gpupack-scheduler
  nodeName: whole
status:
  phase: Running
  startTime: '2026-12-01T10:00:00Z'
---
apiVersion: v1
kind: Pod
metadata:
  name: pinned-cdi
  namespace: default
  annotations:
    gpupack.io/fraction: '0.5'
    gpupack.io/admitted: 'true'
    gpupack.io/placement: Placed on whole.
    gpupack.io/retry: '1796126000.250'
    gpupack.io/cards: k8s.device-plugin.nvidia.com/gpu=GPU-c
  uid: uid-pinned-cdi
spec:
  containers:
  - name: main
    image: app
    resources:
      limits:
        gpupack.io/shared-gpu: '1'
      requests:
        gpupack.io/shared-gpu: '1'
    env:
    - name: NVIDIA_VISIBLE_DEVICES
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.annotations['gpupack.io/cards']
  tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
  nodeSelector:
    nvidia.com/gpu.present: 'true'
  runtimeClassName: nvidia
  schedulerName: gpupack-scheduler
  nodeName: whole
status:
  phase: Running
  startTime: '2026-12-01T10:00:00Z'
---
apiVersion: v1
kind: Pod
metadata:
  name: gpupack-holder-0123456789ab
  labels:
    gpupack.io/holder: 'true'
    app.kubernetes.io/name: gpupack
    app.kubernetes.io/component: holder
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: ConfigMap
    name: gpupack-holders
    uid: uid-owner
  namespace: gpupack-system
  uid: uid-holder
spec:
  nodeName: whole
  priorityClassName: gpupack-holder
  tolerations:
  - operator: Exists
  terminationGracePeriodSeconds: 0
  automountServiceAccountToken: false
  enableServiceLinks: false
  imagePullSecrets: []
  securityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  containers:
  - name: holder
    image: registry.k8s.io/pause:3.10
    env:
    - name: NVIDIA_VISIBLE_DEVICES
      value: void
    resources:
      requests:
        cpu: '0'
        memory: '0'
      limits:
        cpu: 100m
        memory: 64Mi
        nvidia.com/gpu: '1'
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop:
        - ALL
status:
  phase: Running
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quarters
  namespace: default
spec:
  selector:
    matchLabels:
      app: q
  template:
    metadata:
      labels:
        app: q
      annotations:
        gpupack.io/gpu-limit: main=0.25
    spec:
      containers:
      - name: main
        image: app
        resources:
          limits:
            nvidia.com/gpu: '0'
---
apiVersion: v1
kind: Secret
metadata:
  name: gpupack-webhook-tls
  namespace: gpupack-system
data:
  ca.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJoRENDQVNtZ0F3SUJBZ0lVZFZzOGJuVVJweWc1a21YMkNRNjZQcCtPcWswd0NnWUlLb1pJemowRUF3SXcKSGpFY01Cb0dBMVVFQXd3VFozQjFjR0ZqYXlCRFFTQXpORGxtWTJaaE5qQWVGdzB5TmpFeU1ERXhNVEF3TURCYQpGdzB6TmpFeE1qZ3hNakF3TURCYU1CNHhIREFhQmdOVkJBTU1FMmR3ZFhCaFkyc2dRMEVnTXpRNVptTm1ZVFl3CldUQVRCZ2NxaGtqT1BRSUJCZ2dxaGtqT1BRTUJCd05DQUFTV3Jsb1UrUXplckxuK1FkY0xJWERKYmZlTlBRMnYKd1JtejlpOVZWbXNNSmVaUWx0TXdTdis2U05sOVFDZzA0ajdnQXdxZytpREZyVHVaQXZiVXpHdm9vMFV3UXpBZApCZ05WSFE0RUZnUVVEeTFGbTFHT1lZbG5UWkRDR01yZVlNTFNUZ2N3RWdZRFZSMFRBUUgvQkFnd0JnRUIvd0lCCkFEQU9CZ05WSFE4QkFmOEVCQU1DQVlZd0NnWUlLb1pJemowRUF3SURTUUF3UmdJaEFOUjFlWnhmQ1hEU2ZNa2QKTVdSTWZvcmJUK0RHTDlZa3pqZGsvS0JsWmxCZUFpRUFqOER5R2V3OFA5bFplVDZKYUlTeU5kaUR1emtYbCtaNwpvdEw2U2gzSlU3Yz0KLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=
  ca.key: LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0tCk1JR0hBZ0VBTUJNR0J5cUdTTTQ5QWdFR0NDcUdTTTQ5QXdFSEJHMHdhd0lCQVFRZ1BienIrZGhyS2tBNFY5NWQKbk1YLzI2Tys4TktmanphNEZJM1owdFMxVVYraFJBTkNBQVNXcmxvVStRemVyTG4rUWRjTElYREpiZmVOUFEydgp3Um16OWk5VlZtc01KZVpRbHRNd1N2KzZTTmw5UUNnMDRqN2dBd3FnK2lERnJUdVpBdmJVekd2bwotLS0tLUVORCBQUklWQVRFIEtFWS0tLS0tCg==
  tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUIyRENDQVg2Z0F3SUJBZ0lVR25US0FYMjA1bERkVTdXS1lpTEZTemRGblprd0NnWUlLb1pJemowRUF3SXcKSGpFY01Cb0dBMVVFQXd3VFozQjFjR0ZqYXlCRFFTQXpORGxtWTJaaE5qQWVGdzB5TmpFeU1ERXhNVEF3TURCYQpGdzB5TnpFeU1ERXhNakF3TURCYU1CSXhFREFPQmdOVkJBTU1CMmR3ZFhCaFkyc3dXVEFUQmdjcWhrak9QUUlCCkJnZ3Foa2pPUFFNQkJ3TkNBQVFFWFlBZk0wZUdiR3kwYzI4NjVUWnUzRUZqYUpEd1B2YVc1dzBlZEhWSHNKWUoKVWwxblovWC8rM1JrYzlRYVRrdTZuTGN2aXcrUUg3enArTDkydHk1dW80R2xNSUdpTUIwR0ExVWREZ1FXQkJTOApBNktyQk9lSk1rNmt1KzZaN2tVeDlFalEzREFNQmdOVkhSTUJBZjhFQWpBQU1BNEdBMVVkRHdFQi93UUVBd0lICmdEQVRCZ05WSFNVRUREQUtCZ2dyQmdFRkJRY0RBVEF0QmdOVkhSRUVKakFrZ2lKbmNIVndZV05yTFhkbFltaHYKYjJzdVozQjFjR0ZqYXkxemVYTjBaVzB1YzNaak1COEdBMVVkSXdRWU1CYUFGQTh0Ulp0UmptR0paMDJRd2hqSwozbURDMGs0SE1Bb0dDQ3FHU000OUJBTUNBMGdBTUVVQ0lRRHI2bUZic25rcGtUeFpmODFkMkkzZHA1NmtOV1F4CmdrNWc5UGlVQ0JlKzZ3SWdWQVpsMk1rYTNOUW56dEN1ZGJ3bjNrenJHL25KZ1RxSVlIM01pY0JMVkE0PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
  tls.key: LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0tCk1JR0hBZ0VBTUJNR0J5cUdTTTQ5QWdFR0NDcUdTTTQ5QXdFSEJHMHdhd0lCQVFRZ0JPcG9XZktsL0FEcUNUaU0KTU4rS2QwRVdlTWtTS1BIemtlbTg4SmNISGY2aFJBTkNBQVFFWFlBZk0wZUdiR3kwYzI4NjVUWnUzRUZqYUpEdwpQdmFXNXcwZWRIVkhzSllKVWwxblovWC8rM1JrYzlRYVRrdTZuTGN2aXcrUUg3enArTDkydHk1dQotLS0tLUVORCBQUklWQVRFIEtFWS0tLS0tCg==
