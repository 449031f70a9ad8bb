apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gpupack.io
spec:
  group: gpupack.io
  scope: Cluster
  names: {kind: GpuNode, listKind: GpuNodeList, plural: gpunodes, singular: gpunode}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: ".status.devices[0].model"}
        - {name: Driver, type: string, jsonPath: .status.driverVersion}
        - {name: Observed, type: date, jsonPath: .status.observedAt}
        - {name: Unhealthy, type: string, jsonPath: ".status.devices[?(@.healthy==false)].problem"}
        - {name: Error, type: string, jsonPath: .status.error}
      schema:
        openAPIV3Schema:
          description: What NVML and the kubelet say about one node's GPUs. A figure that can't be read is left out.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status:
              type: object
              properties:
                observedAt: {type: string, format: date-time, description: When the readings were taken.}
                error: {type: string, description: Why NVML can't be read at all. The devices are then the last known.}
                errorCode: {type: string, description: "The kind of error: NoHardware, LibraryNotFound, DriverNotLoaded, Maintenance or NvmlFailed."}
                errorSince: {type: string, format: date-time, description: Since when it has had that errorCode.}
                warnings: {type: array, items: {type: string}, description: What the agent has to do without.}
                driverVersion: {type: string}
                systemUUID: {type: string, description: The Node's. A report with another is from an earlier machine.}
                offering: {type: boolean, description: The agent serves gpupack.io/gpu just now. It says false before it stops.}
                hasLimiter: {type: boolean, description: The node has the library that the setting limiterLibrary names.}
                staticCpus: {type: boolean, description: The kubelet gives whole CPUs to Guaranteed pods.}
                plugin:
                  description: The node's device plugin. Left out while the kubelet lists no ID on offer.
                  type: object
                  properties:
                    kind: {type: string, description: "nvidia, gke or tegra, by the form of its device IDs; or dra."}
                    extendedResource: {type: boolean, description: "Under DRA: a DeviceClass serves nvidia.com/gpu."}
                    mps: {type: boolean, description: It shares the cards through MPS.}
                devices:
                  description: The cards or, for a card in MIG mode, its slices.
                  type: array
                  items:
                    type: object
                    properties:
                      uuid: {type: string}
                      parent: {type: string, description: The UUID of a slice's card.}
                      index: {type: integer, minimum: 0, description: The card's number in nvidia-smi.}
                      model: {type: string}
                      resource: {type: string, description: The name that the device plugin offers it under.}
                      replicas: {type: integer, minimum: 0, description: 1 if unshared.}
                      healthy: {type: boolean}
                      problem: {type: string, description: Why it isn't healthy.}
                      xid: {type: integer, minimum: 0, description: "The fatal Xid, if that is the problem."}
                      memoryMiB: {type: integer, minimum: 0, description: "Usable memory: without the driver's reservation."}
                      usedMiB: {type: integer, minimum: 0}
                      utilization: {type: integer, minimum: 0, description: "Smoothed, in percent."}
                      unmatched: {type: boolean, description: Its processes can't be matched to pods.}
                      exclusive: {type: boolean, description: "Its compute mode allows one process, and that is not MPS's server."}
                      canLimit: {type: boolean, description: "Its driver can hold a container to a memory limit. Read only with memoryLimit: auto."}
                      totalMiB: {type: integer, minimum: 0, description: "Memory with the driver's reservation, as CUDA reports it at most."}
                      nvlinkGroup: {type: integer, minimum: 0, description: "The lowest index among the cards that it has NVLink with, itself included."}
                      numaNode: {type: integer, minimum: 0}
                      pods:
                        type: array
                        items:
                          type: object
                          properties:
                            namespace: {type: string}
                            name: {type: string}
                            uid: {type: string}
                            replicas: {type: integer, minimum: 0, description: How many the kubelet gave it here. 0 for a pinned pod.}
                            usedMiB: {type: integer, minimum: 0}
                            peakMiB: {type: integer, minimum: 0, description: The most that it used within the peak window.}
                            utilization: {type: integer, minimum: 0}
                            firstUsedAt: {type: string, format: date-time, description: When it first had memory here.}
                            idleSince: {type: string, format: date-time, description: Since when it has done no work here.}
                            limitMiB: {type: integer, minimum: 0, description: The most that it can allocate here. Left out if nothing limits it.}
                            limitedBy: {type: string, description: "What enforces limitMiB: driver, mps or mig."}
                            outdatedReplicas: {type: integer, minimum: 0, description: Those of its replicas that the plugin has stopped counting since it was reconfigured.}
                            wholeCard: {type: boolean, description: "It got the device unshared, and sharing has been turned on since."}
