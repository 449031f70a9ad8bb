# gpu: no
# KAI-style fraction, asked for by annotation only and owned by another scheduler. A naive webhook reads the
# foreign annotation as its own, adds nvidia.com/gpu or takes over schedulerName, and the card is booked
# twice.
apiVersion: v1
kind: Pod
metadata:
  name: kai-fraction-annotation
  namespace: default
  labels:
    kai.scheduler/queue: research
  annotations:
    gpu-fraction: "0.25"
spec:
  schedulerName: kai-scheduler
  containers:
    - name: notebook
      image: registry.example/notebook:1
