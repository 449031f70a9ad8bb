# What GET /ledger of 0.1.0 made of objects.yaml.
nodes:
  sliced:
    stale: false
    cordoned: false
    maintenance: ''
    freeMilliCPU: 16000
    freeMemoryMiB: 65536
    unheldCards: []
    resources:
      nvidia.com/gpu:
        vacant: 5
        unreported: []
        cards:
        - uuid: GPU-a
          sharing: time-slicing
          healthy: true
          holder: ''
          load: 40
          memoryMiB: 22500
          strayMiB: 0
          freeMiB: 12946
          charges:
          - {pod: default/sized, replicas: 1, MiB: 6144, basis: size}
          - {pod: default/unsized, replicas: 1, MiB: 3410, basis: peak}
        - uuid: GPU-b
          sharing: time-slicing
          healthy: true
          holder: ''
          load: 20
          memoryMiB: 22500
          strayMiB: 2000
          freeMiB: 14875
          charges:
          - {pod: default/quarter, replicas: 1, MiB: 5625, basis: size}
  whole:
    stale: false
    cordoned: false
    maintenance: ''
    freeMilliCPU: 16000
    freeMemoryMiB: 65536
    unheldCards: []
    resources:
      nvidia.com/gpu:
        vacant: 2
        unreported: []
        cards:
        - uuid: GPU-c
          sharing: none
          healthy: true
          holder: gpupack-holder-0123456789ab
          load: 20
          memoryMiB: 22500
          strayMiB: 0
          freeMiB: 5625
          charges:
          - {pod: gpupack-system/gpupack-holder-0123456789ab, replicas: 1, MiB: 0, basis: size}
          - {pod: default/pinned-cdi, replicas: 0, MiB: 11250, basis: size}
          - {pod: default/pinned-env, replicas: 0, MiB: 5625, basis: size}
        - uuid: GPU-d
          sharing: none
          healthy: true
          holder: ''
          load: 20
          memoryMiB: 22500
          strayMiB: 0
          freeMiB: 22500
          charges: []
        - uuid: GPU-e
          sharing: none
          healthy: false
          holder: ''
          load: 20
          memoryMiB: 22500
          strayMiB: 0
          freeMiB: 22500
          charges: []
reservations: []
