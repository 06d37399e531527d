"""The subset for a GPU names its tests by pattern, so a renaming could silently drop a path."""

import re
import subprocess
import sys

from . import gpu_subset


def test_every_path_has_a_test(pytestconfig):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "--loops=trio"]
    listing = subprocess.check_output(
        [*command, "--devices=cuda+isolated", "-pno:cacheprovider"],
        cwd=pytestconfig.rootpath,
        text=True,
    )
    names = [line.removeprefix("tests/") for line in listing.splitlines()]
    paths = gpu_subset.WITH_ISOLATION | gpu_subset.ON_THE_DRIVER
    assert [path for path in paths if not any(re.match(paths[path], x) for x in names)] == []
