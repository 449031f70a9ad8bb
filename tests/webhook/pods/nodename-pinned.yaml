# gpu: yes
# Debug pod with nodeName, which no scheduler or extender ever sees. A naive webhook denies it, adds a
# selector that makes the kubelet reject it, or adds a scheduling gate (invalid with nodeName).
apiVersion: v1
kind: Pod
metadata:
  name: nodename-pinned
  namespace: default
spec:
  nodeName: gpu-node-1
  restartPolicy: Never
  containers:
    - name: probe
      image: registry.example/cuda-tools:1
      command: [nvidia-smi, -L]
      resources:
        limits: {nvidia.com/gpu: 1}
