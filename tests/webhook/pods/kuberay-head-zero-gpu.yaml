# gpu: no
# Ray head from a templated chart that renders nvidia.com/gpu: 0. A naive webhook tests for the key (or for
# the truthiness of the string "0") and sends a CPU pod to the GPU pool.
apiVersion: v1
kind: Pod
metadata:
  name: kuberay-head-zero-gpu
  namespace: default
  labels:
    ray.io/cluster: tuning
    ray.io/node-type: head
spec:
  containers:
    - name: ray-head
      image: registry.example/ray:1
      args: [ray, start, --head, --num-gpus=0, --block]
      resources:
        requests: {cpu: "1", memory: 2Gi, nvidia.com/gpu: "0"}
        limits: {cpu: "1", memory: 2Gi, nvidia.com/gpu: 0}
