# A card to itself. The pod needs no toleration or node selector: gpupack adds them.
# nvidia.com/gpu may also mean a replica or a MIG slice, depending on the node, so the pod says which it wants.
apiVersion: v1
kind: Pod
metadata:
  name: whole-card
  annotations:
    gpupack.io/sharing: none
    # Optional: cards with less memory than this are passed over.
    gpupack.io/memory: 12Gi
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sh, -c, nvidia-smi -L && sleep 3600]
      resources:
        limits:
          nvidia.com/gpu: 1
