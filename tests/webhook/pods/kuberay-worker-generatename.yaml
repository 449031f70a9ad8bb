# gpu: yes
# KubeRay GPU worker with generateName only, like most controller-made pods (use kubectl create, not apply). A
# naive webhook reads metadata.name or metadata.uid, neither of which exists yet at mutating admission.
apiVersion: v1
kind: Pod
metadata:
  generateName: kuberay-worker-generatename-
  namespace: default
  labels:
    ray.io/cluster: tuning
    ray.io/group: accel
    ray.io/node-type: worker
spec:
  initContainers:
    - name: wait-gcs-ready
      image: registry.example/ray:1
      resources:
        limits: {cpu: 200m, memory: 256Mi}
  containers:
    - name: ray-worker
      image: registry.example/ray:1
      args: [ray, start, --num-gpus=1, --block]
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: 1}
