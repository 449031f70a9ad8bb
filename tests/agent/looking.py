"""Short ways to read what an agent has published."""

from lab.wait import eventually

MIB = 2**20
QUICK = {"sampleSeconds": 0.1}


def becomes(probe, expected):
    __tracebackhide__ = True

    def check():
        actual = probe()
        assert actual == expected, f"{actual} != {expected}"
        return True

    eventually(check, timeout=45)


def devices(node, *keys):
    """Some fields of each device; None for one that is left out."""
    return [_pick(device, keys) for device in node.status()["devices"]]


def pods(node, *keys, device=0):
    return {pod["name"]: _pick(pod, keys) for pod in node.status()["devices"][device]["pods"]}


def values(node, metric, by, **labels):
    return {found[by]: value for found, value in node.series(f"gpupack_{metric}", **labels)}


def _pick(fields, keys):
    return fields.get(keys[0]) if len(keys) == 1 else tuple(fields.get(key) for key in keys)
