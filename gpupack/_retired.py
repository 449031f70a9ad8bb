"""Released methods that the project no longer uses. `_released.py` attaches them to their classes."""

from cluster.gpunode import PodUse
from extender._retired import Pending, nominated_pods
from extender.ledger._pod import PodInfo
from gpupack.survey.survey import CardView, Survey


def _survey_nominees(self: Survey) -> list[Pending]:
    return list(nominated_pods(self.ledger).values())


def view_use(self: CardView, tenant: PodInfo) -> PodUse:
    readings = (charge.reading for charge in self.card.charges if charge.pod.key == tenant.key)
    return next(readings, None) or PodUse()


survey_nominees = property(_survey_nominees)
view_stray_mib = property(lambda self: self.device.stray_mib)
