import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("project", derandomize=True, deadline=None, database=None)
settings.load_profile("project")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LOWSHOT_TEST_DATA"):
        pytest.skip("LOWSHOT_TEST_DATA does not name a folder of real data")
    return Path(os.environ["LOWSHOT_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWSHOT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
