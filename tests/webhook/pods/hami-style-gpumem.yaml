# gpu: yes
# One GPU plus HAMi-style memory and core resources, which the vLLM chart can emit and a stock plugin never
# advertises. A naive webhook sums every nvidia.com/gpu* key (8031 GPUs) or calls int() on 8000, which the API
# server sends as "8k".
apiVersion: v1
kind: Pod
metadata:
  name: hami-style-gpumem
  namespace: default
spec:
  containers:
    - name: vllm
      image: registry.example/llm-server:1
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 8000
          nvidia.com/gpucores: 30
