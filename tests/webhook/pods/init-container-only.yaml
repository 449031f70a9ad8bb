# gpu: yes
# Validator or engine-build shape: two ordinary init containers take a GPU in turn, the app takes none, 1 GPU
# in all. A naive webhook scans only spec.containers (0) or sums the init containers (2).
apiVersion: v1
kind: Pod
metadata:
  name: init-container-only
  namespace: default
spec:
  restartPolicy: OnFailure
  initContainers:
    - name: self-test
      image: registry.example/cuda-tools:1
      resources:
        limits: {nvidia.com/gpu: 1}
    - name: build-engine
      image: registry.example/engine-build:1
      resources:
        limits: {nvidia.com/gpu: 1}
  containers:
    - name: upload
      image: registry.example/upload:1
