# Three servers on time-sliced cards, each placed where 4 GiB is really free.
# The size is a reservation, not a cap: time-slicing doesn't stop a program from using more.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: time-slicing
  # Policy may stand here or on the pod template, which wins.
  annotations:
    gpupack.io/sharing: time-slicing
    gpupack.io/memory: 4Gi
    gpupack.io/strategy: spread
spec:
  replicas: 3
  selector:
    matchLabels: {app: time-slicing}
  template:
    metadata:
      labels: {app: time-slicing}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sh, -c, nvidia-smi -L && sleep infinity]
          resources:
            limits:
              # nvidia.com/gpu.shared if your device plugin has renameByDefault.
              nvidia.com/gpu: 1
