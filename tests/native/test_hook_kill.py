"""A process is stopped, then killed, after each of its instructions in turn."""

import pytest

from tests.native.builds import output_of
from tests.native.lab import limited


@pytest.mark.parametrize(
    ("scene", "meanwhile", "at_least"),
    [
        ("allocating", "meddle", 200),
        ("allocating", "wait", 200),
        ("sweeping", "meddle", 200),
        ("joining", "meddle", 10),
        ("joining", "wait", 10),
    ],
)
def test_others_carry_on_and_get_all_its_memory(builds, tmp_path, scene, at_least, meanwhile):
    driver = builds.free_driver()
    stepper = builds.program("stepper", driver, "-Wl,-z,now")
    environment = limited(builds.hook(), tmp_path, LD_LIBRARY_PATH=driver.parent)
    assert int(output_of([stepper, scene, meanwhile], environment)) >= at_least
