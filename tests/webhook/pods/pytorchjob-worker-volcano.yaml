# gpu: yes
# PyTorchJob worker with 8 GPUs and RDMA, gang-scheduled through its own schedulerName. A naive webhook
# overwrites schedulerName and silently breaks all-or-nothing scheduling.
apiVersion: v1
kind: Pod
metadata:
  name: pytorchjob-worker-volcano
  namespace: default
  labels:
    training.kubeflow.org/job-name: pretrain
    training.kubeflow.org/replica-type: worker
    training.kubeflow.org/replica-index: "0"
  annotations:
    scheduling.k8s.io/group-name: pretrain
spec:
  schedulerName: volcano
  restartPolicy: OnFailure
  initContainers:
    - name: init-pytorch
      image: registry.example/wait-dns:1
  containers:
    - name: pytorch
      image: registry.example/trainer:1
      env:
        - {name: MASTER_ADDR, value: pretrain-master-0}
        - {name: WORLD_SIZE, value: "2"}
        - {name: RANK, value: "1"}
      resources:
        limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: 8, rdma/shared_ib: 1}
