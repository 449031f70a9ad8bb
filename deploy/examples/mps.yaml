# A replica of an MPS card. MPS caps each client at the card's memory divided by its replicas,
# so the pod goes only where that cap is at least its size.
apiVersion: v1
kind: Pod
metadata:
  name: mps
  annotations:
    gpupack.io/sharing: mps
    gpupack.io/memory: 4Gi
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sh, -c, nvidia-smi -L && sleep 3600]
