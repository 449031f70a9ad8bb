"""The scheduler extender: a ledger of every card, and the verbs that consult it."""
