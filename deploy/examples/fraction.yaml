# A quarter of a card, shared or not, which gpupack chooses.
# The size is a reservation, not a cap: nothing stops the program from using more.
apiVersion: v1
kind: Pod
metadata:
  name: fraction
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sh, -c, nvidia-smi -L && sleep 3600]
      resources:
        limits:
          nvidia.com/gpu: 0.25
