from tests.extender.conftest import cluster

__all__ = ["cluster"]
