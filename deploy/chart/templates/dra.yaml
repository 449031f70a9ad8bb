{{- if include "gpupack.hasDra" . }}
{{- $this := list . "agent" }}
# Gives the agent NVML and every card, and keeps none from anyone. The namespace needs the label
# resource.kubernetes.io/admin-access=true.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  {{- include "gpupack.metadata" $this | nindent 2 }}
spec:
  spec:
    devices:
      requests:
        - name: cards
          exactly:
            deviceClassName: gpu.nvidia.com
            allocationMode: All
            adminAccess: true
            tolerations: [{operator: Exists}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpupack-agent-dra
  labels:
    {{- include "gpupack.labels" $this | nindent 4 }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
---
{{ include "gpupack.binding" (list . "agent" "ClusterRole" "gpupack-agent-dra") }}
---
# The holders' claims. Each goes with its pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpupack.metadata" (list . "scheduler" "gpupack-extender-dra") | nindent 2 }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create]
---
{{ include "gpupack.binding" (list . "scheduler" "Role" "gpupack-extender-dra") }}
{{- end }}
