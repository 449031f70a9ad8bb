"""On random clusters, each piece of `explain`'s advice does what it says. Seeded."""

from collections import Counter
from random import Random

from cluster import names
from cluster.quota import ResourceQuota
from extender.ledger.pod import PodInfo
from gpupack.explain.inquiry import explanation
from lab.hardware import L4, L40S, T4, NodeSpec
from tests.fleet.scenes import fleet_of, pod_on


class Scene:
    """Nodes, their pods, a budget, and the pod `p` that waits."""

    def __init__(self, rng):
        self.specs = [
            NodeSpec(
                f"n{number}",
                rng.choice([L4, L4, T4, L40S]),
                cards=rng.choice([1, 2]),
                replicas=rng.choice([2, 4]),
                cpu="8",
                labels={"zone": rng.choice("aab")},
                taints=["team=a:NoSchedule"] * (rng.random() < 0.2),
            )
            for number in range(rng.randint(1, 3))
        ]
        self.cordoned = {spec.name for spec in self.specs if rng.random() < 0.15}
        self.cordoned_cards = {spec.name for spec in self.specs if rng.random() < 0.15}
        self.pods = [
            pod_on(
                spec,
                f"{spec.name}-{card}-{n}",
                7,
                card=card,
                cpu=rng.choice("0012"),
                namespace=rng.choice(["default", "other"]),
            )
            for spec in self.specs
            for card in range(spec.cards)
            for n in range(rng.randint(0, 2))
        ]
        self.budget = rng.choice([None, None, "10Gi", "24Gi"])
        selector = rng.choice([{}, {}, {"zone": "b"}])
        policy = rng.choice([{}, {}, {"models": "l40s"}])
        self.pod = pod_on(
            None,
            "p",
            rng.choice([2, 9, 16, 30]),
            cpu=rng.choice("0169"),
            policy=policy,
            nodeSelector=selector,
        )

    def survey(self):
        def edit(nodes, _):
            for spec in self.specs:
                nodes[spec.name]["spec"]["unschedulable"] = spec.name in self.cordoned
                if spec.name in self.cordoned_cards:
                    cards = map(spec.card_uuid, range(spec.cards))
                    nodes[spec.name]["metadata"]["annotations"] = {
                        names.CORDON_PREFIX + each: "test" for each in cards
                    }

        hard = {"limits.gpupack.io/memory": self.budget} if self.budget else {}
        quota = ResourceQuota(metadata={"name": "q", "namespace": "default"}, spec={"hard": hard})
        return fleet_of(self.specs, [*self.pods, self.pod], edit=edit, quotas=[quota]).survey

    def fits(self):
        survey = self.survey()
        return any(survey.engine.fitting(PodInfo.of(survey.pods[-1], survey.settings), survey.nodes))

    def follow(self, step, node):
        """Do all that a next step says, and nothing else. Return the words that were acted on."""
        annotations, spec = self.pod["metadata"]["annotations"], self.pod["spec"]

        def end_pods(test):
            self.pods = [each for each in self.pods if not test(each)]

        def on_node(each):
            return each["spec"]["nodeName"] == node

        def shrink():
            annotations["gpupack.io/memory"] = "1Gi"

        actions = {
            "memory comes free": lambda: end_pods(on_node),
            "smaller size": lambda: end_pods(on_node),  # or look for pods that are idle
            "enough GPU pods end": lambda: end_pods(on_node),
            "replica count": lambda: end_pods(on_node),
            "other pods of its namespace end": lambda: end_pods(
                lambda each: each["metadata"]["namespace"] == "default"
            ),
            "raise the quota": lambda: setattr(self, "budget", None),
            "Ask for less, or add a node": shrink,
            "Change gpupack.io/models": lambda: annotations.pop("gpupack.io/models"),
            "Add a toleration": lambda: spec.update(tolerations=[{"key": "team", "operator": "Exists"}]),
            "change the pod's nodeSelector": lambda: spec.update(nodeSelector={}),
            "request for cpu": lambda: spec["containers"][0]["resources"].update(requests={}),
            "Uncordon the node": lambda: self.cordoned.discard(node),
            "gpupack uncordon": lambda: self.cordoned_cards.discard(node),
        }
        said = [words for words in actions if words in step]
        for words in said:
            actions[words]()
        return said


def test_following_the_advice_starts_the_pod_with_no_other_step():
    seen = Counter()
    for seed in range(400):
        scene = Scene(Random(seed))
        for _ in range(4):
            survey = scene.survey()
            answer = explanation(survey.pods[-1], survey, [])
            assert (answer.cause == "fits") == scene.fits(), seed
            if answer.cause == "fits":
                break
            said = scene.follow(answer.next_step, answer.nodes[0].node)
            assert said, (seed, answer.next_step)
            seen.update(said)
            if "starts by itself" in answer.next_step:
                seen["promised"] += 1
            if "Ask for less, or add a node" not in said:  # what a smaller size meets depends on that size
                assert scene.fits(), (seed, answer.next_step)
        assert scene.fits(), seed
    assert len(seen) == 14, seen
