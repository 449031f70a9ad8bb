"""The device plugin behind `pinning: plugin`. It offers gpupack.io/gpu; the stock plugin delivers cards.

``server`` talks to the kubelet. For each Allocate call, ``allocator`` finds the pod with ``identify`` and
``pods``, and asks ``stock`` for the cards that bind wrote on that pod.
"""
