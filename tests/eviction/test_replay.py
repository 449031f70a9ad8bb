"""`gpupack replay --defragment`."""

import pytest

from gpupack.replay.report import means
from gpupack.replay.run import RunOptions, run
from gpupack.replay.trace import Shape, TraceNode, TracePod
from tests.packing import traces


def test_a_pod_is_moved_so_that_one_more_fits():
    nodes = [TraceNode(name, 8000, 8000, 1, "T4") for name in "ab"]
    pods = [TracePod(str(n), Shape(1, 1, 1, share)) for n, share in enumerate([300, 400, 900])]
    options = RunOptions(None, defragment=True)
    plain, moved = run(nodes, pods, "spread", RunOptions(None)), run(nodes, pods, "spread", options)
    assert (plain.refused, moved.refused, moved.allocated[-1]) == (1, 0, 80)
    assert means([moved], options).items() >= {"placedByMoves": 1, "movesEach": 1}.items()


@pytest.mark.parametrize("sharing", [{}, {"replicas": 10}, {"replicas": 10, "pinning": True}], ids=str)
def test_under_churn_each_move_places_a_pod_and_overbooks_nothing(sharing):
    options = RunOptions(5, churn=True, defragment=True, **sharing)
    outcome = run(traces.nodes(10), traces.pods(100), "pack", options)  # the cluster raises if overbooked
    assert 0 < outcome.helped <= outcome.moves <= 3 * outcome.helped
