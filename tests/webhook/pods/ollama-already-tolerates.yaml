# gpu: yes
# Ollama chart pod: GPU in limits only and the GPU toleration already present (also what
# ExtendedResourceToleration or a second webhook pass leaves). A naive webhook adds a duplicate toleration.
apiVersion: v1
kind: Pod
metadata:
  name: ollama-already-tolerates
  namespace: default
  labels:
    app.kubernetes.io/name: ollama
    app.kubernetes.io/managed-by: Helm
spec:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  containers:
    - name: ollama
      image: registry.example/local-llm:1
      ports:
        - {name: http, containerPort: 11434}
      resources:
        requests: {}
        limits: {nvidia.com/gpu: 1}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - {name: data, emptyDir: {}}
