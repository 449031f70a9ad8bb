"""`doctor` on pods that were written for HAMi or KAI Scheduler."""

from lab.manifests import pod
from tests.tools.scenes import add_node, add_settings
from tests.webhook.peers import GPU, MEM, hami, kai


def test_a_pod_that_waits_for_hami_is_pointed_out_with_the_setting_that_would_run_it(kube, doctor):
    add_node(kube)
    kube.create(pod("ordinary"))
    assert "foreign-pods" not in doctor()

    kube.create(hami({GPU: 1, MEM: 3000}, {"gpupack.io/admitted": "true"}))
    found = doctor()
    assert (found["foreign-pods"]["level"], found["foreign-pods"]["pods"]) == ("warning", ["default/p"])
    assert "adding hami to the setting `translate`" in found["foreign-pods"]["remedy"]


def test_so_is_one_with_kai_s_annotation_that_runs_with_no_gpu(kube, doctor):
    add_node(kube)
    kube.create(pod("p", 0, annotations={"gpu-memory": "3000"}, nodeName="cpu"))
    assert "KAI Scheduler hasn't given 1 of them a GPU" in doctor()["foreign-pods"]["message"]


def test_one_that_kai_has_placed_is_only_noted_and_a_translated_one_is_not(plane, kube, doctor):
    add_node(kube)
    add_settings(plane, "translate: [kai]")
    kube.create(kai({"gpu-fraction": "0.5"}, nodeName="n1"))
    kube.create(pod("translated", annotations={"gpu-fraction": "0.5"}, policy={"admitted": "true"}))
    found = doctor()["foreign-pods"]
    assert (found["level"], found["pods"]) == ("note", ["default/p"])
