# gpu: yes
# MIG slice under the mixed strategy, tolerating only a taint named after the profile, with a leftover
# nvidia.com/gpu: 0. A naive webhook stops at the zero or never looks at nvidia.com/mig-*, so the pod cannot
# pass the nvidia.com/gpu taint.
apiVersion: v1
kind: Pod
metadata:
  name: mig-mixed-slice
  namespace: default
spec:
  tolerations:
    - {key: nvidia.com/mig-2g.10gb, operator: Exists, effect: NoSchedule}
  containers:
    - name: serve
      image: registry.example/local-llm:1
      resources:
        limits:
          nvidia.com/gpu: 0
          nvidia.com/mig-2g.10gb: 1
