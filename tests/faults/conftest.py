from contextlib import ExitStack, closing

import pytest

from tests.faults.rig.cluster import Cluster
from tests.faults.rig.proxy import Proxy


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_cluster(tmp_path, cleanup):
    return lambda *regions, **settings: cleanup.enter_context(
        closing(Cluster(tmp_path, *regions, **settings))
    )


@pytest.fixture
def new_proxy(cleanup):
    return lambda target, **faults: cleanup.enter_context(closing(Proxy(target, **faults)))
