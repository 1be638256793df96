"""Every test run starts from an empty cache and draws the same examples."""

import pytest
from hypothesis import HealthCheck, settings

import slicewright  # noqa: F401  Before any test imports ONNX Runtime, whose telemetry this turns off.

settings.register_profile(
    "slicewright",
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("slicewright")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLICEWRIGHT_CACHE", str(folder))
        yield folder
