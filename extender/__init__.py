"""The scheduler extender: a ledger of every card, and the verbs that consult it."""

from cluster._renames import keep_working
from extender import _released

keep_working(_released.MODULES, _released.NAMES)
