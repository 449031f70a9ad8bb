# gpu: yes
# vLLM production-stack engine, 2 GPUs, two required nodeSelectorTerms. A naive webhook appends a third term
# (terms are ORed, so the pod escapes its GPU models), overwrites the affinity, or treats 2 time-sliced
# replicas as 2 cards.
apiVersion: v1
kind: Pod
metadata:
  name: vllm-affinity-or-terms
  namespace: default
  labels:
    model: chat-small
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: nvidia.com/gpu.product, operator: In, values: [NVIDIA-H100-80GB-HBM3]}
          - matchExpressions:
              - {key: nvidia.com/gpu.memory, operator: Gt, values: ["40000"]}
              - {key: topology.kubernetes.io/zone, operator: In, values: [zone-a]}
  containers:
    - name: vllm
      image: registry.example/llm-server:1
      args: [--tensor-parallel-size, "2", --gpu_memory_utilization, "0.9"]
      ports:
        - {name: http, containerPort: 8000}
      resources:
        requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "2"}
        limits: {nvidia.com/gpu: "2"}
      startupProbe:
        httpGet: {path: /health, port: 8000}
        periodSeconds: 10
        failureThreshold: 60
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: 4Gi}
