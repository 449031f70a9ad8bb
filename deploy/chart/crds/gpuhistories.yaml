apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuhistories.gpupack.io
spec:
  group: gpupack.io
  scope: Namespaced
  names: {kind: GpuHistory, listKind: GpuHistoryList, plural: gpuhistories, singular: gpuhistory}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Workload, type: string, jsonPath: .workload}
        - {name: Last day, type: string, jsonPath: ".peaks[-1:].day"}
        - {name: Its peak MiB, type: integer, jsonPath: ".peaks[-1:].peakMiB"}
      schema:
        openAPIV3Schema:
          description: One workload's daily peaks of GPU memory, over the last 8 days.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            workload: {type: string, maxLength: 512, description: Kind/name.}
            peaks:
              type: array
              maxItems: 256
              items:
                type: object
                required: [day]
                properties:
                  day: {type: string, format: date, description: In UTC.}
                  model: {type: string, maxLength: 128}
                  peakMiB: {type: integer, minimum: 0, maximum: 8388608, description: The most that one pod used of one card.}
                  overrun: {type: boolean, description: "The pod was stopped above its size, and may have wanted more."}
                  filled: {type: boolean, description: "The pod took all that it was told, so this peak gets no margin."}
