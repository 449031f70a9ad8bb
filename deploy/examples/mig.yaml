# The smallest MIG slice on offer that really holds 9 GiB, whatever its profile is called.
# To choose the profile yourself, ask for its resource instead, such as nvidia.com/mig-2g.10gb: 1.
apiVersion: v1
kind: Pod
metadata:
  name: mig
  annotations:
    gpupack.io/sharing: mig
    gpupack.io/memory: 9Gi
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sh, -c, nvidia-smi -L && sleep 3600]
