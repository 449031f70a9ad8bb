# gpu: yes
# KServe/Knative Triton predictor (model download, server, queue proxy) with a nodeSelector set by KServe's
# own webhook. A naive webhook replaces the nodeSelector or annotations map, or forgets to escape "/" as ~1 in
# the patch path.
apiVersion: v1
kind: Pod
metadata:
  name: kserve-triton-predictor
  namespace: default
  labels:
    component: predictor
    serving.kserve.io/inferenceservice: ranker
    serving.knative.dev/revision: ranker-predictor-00003
  annotations:
    autoscaling.knative.dev/min-scale: "0"
spec:
  nodeSelector:
    cloud.google.com/gke-accelerator: nvidia-l4
  initContainers:
    - name: storage-initializer
      image: registry.example/model-fetch:1
      resources:
        requests: {cpu: 100m, memory: 128Mi}
      volumeMounts:
        - {name: models, mountPath: /mnt/models}
  containers:
    - name: kserve-container
      image: registry.example/triton:1
      resources:
        requests: {cpu: "1", memory: 4Gi, nvidia.com/gpu: "1"}
        limits: {cpu: "1", memory: 4Gi, nvidia.com/gpu: "1"}
      volumeMounts:
        - {name: models, mountPath: /mnt/models, readOnly: true}
    - name: queue-proxy
      image: registry.example/queue:1
      resources:
        requests: {cpu: 25m}
  volumes:
    - {name: models, emptyDir: {}}
