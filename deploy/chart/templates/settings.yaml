apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpupack.metadata" (list . "settings") | nindent 2 }}
data:
  settings.yaml: |
    {{- include "gpupack.settings" . | nindent 4 }}
