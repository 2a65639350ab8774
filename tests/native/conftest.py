import pytest

from tests.native.builds import Builds
from tests.native.lab import Lab


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return Builds(tmp_path_factory.mktemp("builds"))


@pytest.fixture(params=["release", "asan"])
def lab(request, tmp_path, builds):
    """Every test with it runs on the shipped library, and again under the sanitizers."""
    with Lab(tmp_path, builds, request.param) as made:
        yield made
