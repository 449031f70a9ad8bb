"""Released methods that the project no longer uses. `_released.py` attaches them to their classes."""

from extender._retired import Pending, nominated_pods
from gpupack.survey.survey import Survey


def _survey_nominees(self: Survey) -> list[Pending]:
    return list(nominated_pods(self.ledger).values())


survey_nominees = property(_survey_nominees)
