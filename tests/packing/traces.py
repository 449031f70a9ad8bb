"""A small, made-up trace with the awkward features of a real one."""

from random import Random

from gpupack.replay.trace import Shape, TraceNode, TracePod

_NODES = [
    (96, 384, 8, "G2"),
    (96, 384, 8, "G2"),
    (104, 512, 2, "T4"),
    (16, 120, 2, "P100"),
    (32, 128, 0, ""),
]
_SHAPES = {
    Shape(12000, 49152, 1, 1000): 30,
    Shape(3000, 8192, 1, 1000): 8,
    Shape(4000, 16384, 1, 810): 10,
    Shape(6000, 24576, 1, 470): 12,
    Shape(4000, 16384, 1, 320): 8,
    Shape(4000, 16384, 1, 650): 6,
    Shape(2000, 8192, 1, 190): 5,
    Shape(8000, 16384, 1, 500, ("P100", "T4")): 4,
    Shape(20000, 65536, 0, 0): 12,
    Shape(16000, 65536, 2, 1000): 2,
    Shape(64000, 262144, 8, 1000): 1,
}


def nodes(count):
    kinds = (_NODES[n % len(_NODES)] for n in range(count))
    return [
        TraceNode(f"node-{n}", 1000 * cpu, 1024 * gib, *gpus) for n, (cpu, gib, *gpus) in enumerate(kinds)
    ]


def pods(count):
    shapes = Random(0).choices(list(_SHAPES), list(_SHAPES.values()), k=count)
    return [TracePod(f"pod-{n}", shape) for n, shape in enumerate(shapes)]
