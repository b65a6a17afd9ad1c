from contextlib import closing

import pytest

from tests.standing.rig import Rig, provisioned


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    return provisioned(tmp_path_factory.mktemp("template"))


@pytest.fixture
def rig(template, tmp_path):
    with closing(Rig(template, tmp_path)) as own:
        yield own
