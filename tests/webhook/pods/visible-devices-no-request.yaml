# gpu: no
# Exporter-style pod that reaches every card through NVIDIA_VISIBLE_DEVICES=all and asks for none. A naive
# webhook treats the variable as a request and hands it the GPU toleration, or blanks the variable and blinds
# monitoring.
apiVersion: v1
kind: Pod
metadata:
  name: visible-devices-no-request
  namespace: default
spec:
  containers:
    - name: exporter
      image: registry.example/gpu-exporter:1
      env:
        - {name: NVIDIA_VISIBLE_DEVICES, value: all}
        - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
      resources:
        requests: {cpu: 50m, memory: 64Mi}
