# The leading extender keeps here what must outlast it: its latest evictions, and whether the queue is long.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpupack.metadata" (list . "scheduler" "gpupack-queue") | nindent 2 }}
