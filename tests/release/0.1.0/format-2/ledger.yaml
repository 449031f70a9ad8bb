# What its GET /ledger made of objects.yaml.
nodes:
  sliced:
    stale: false
    cordoned: false
    maintenance: ''
    pins: true
    freeMilliCPU: 64000
    freeMemoryMiB: 524288
    unheldCards: []
    resources:
      nvidia.com/gpu:
        vacant: 8
        unreported: []
        cards:
        - uuid: GPU-963df5e4-d286-55b4-88ec-bca7f1ffa7c8
          sharing: time-slicing
          healthy: true
          holder: ''
          load: 0
          memoryMiB: 22500
          strayMiB: 0
          freeMiB: 4587
          charges:
          - {pod: default/unsized, replicas: 0, MiB: 5625, basis: share}
          - {pod: default/pair, replicas: 0, MiB: 12288, basis: size}
        - uuid: GPU-397e8c24-e9d4-51c5-9ebf-1a6ab35e097c
          sharing: time-slicing
          healthy: true
          holder: ''
          load: 0
          memoryMiB: 22500
          strayMiB: 0
          freeMiB: 10212
          charges:
          - {pod: default/pair, replicas: 0, MiB: 12288, basis: size}
  whole:
    stale: false
    cordoned: false
    maintenance: ''
    pins: true
    freeMilliCPU: 64000
    freeMemoryMiB: 524288
    unheldCards: []
    resources:
      nvidia.com/gpu:
        vacant: 0
        unreported: []
        cards:
        - uuid: GPU-27d42643-a328-54eb-ab02-96f0aa893b2a
          sharing: none
          healthy: true
          holder: gpupack-holder-72fa9b749b23
          load: 0
          memoryMiB: 22500
          strayMiB: 0
          freeMiB: 11250
          charges:
          - {pod: default/half, replicas: 0, MiB: 11250, basis: size}
          - {pod: gpupack-system/gpupack-holder-72fa9b749b23, replicas: 1, MiB: 0, basis: size}
reservations: []
