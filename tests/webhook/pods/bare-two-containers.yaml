# gpu: yes
# Bare pod with no labels, annotations, selector or tolerations, and two containers with one replica each (one
# spelled 1000m). A naive webhook patches under a missing parent map or counts only the first, and an offline
# checker calls int("1000m").
apiVersion: v1
kind: Pod
metadata:
  name: bare-two-containers
  namespace: default
spec:
  containers:
    - name: speech
      image: registry.example/speech:1
      resources:
        limits: {nvidia.com/gpu: 1}
    - name: translate
      image: registry.example/translate:1
      resources:
        limits: {nvidia.com/gpu: 1000m}
