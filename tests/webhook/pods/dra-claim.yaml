# gpu: no
# DRA pod: two containers share one claim and nothing is asked of the device plugin (the template need not
# exist for the pod to be admitted). A naive webhook crashes on resources with only "claims", or takes the
# claim name for a GPU request.
apiVersion: v1
kind: Pod
metadata:
  name: dra-claim
  namespace: default
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: one-card}
  containers:
    - name: decoder
      image: registry.example/decode:1
      resources:
        claims:
          - name: gpu
    - name: detector
      image: registry.example/detect:1
      resources:
        claims:
          - name: gpu
