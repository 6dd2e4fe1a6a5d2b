import os
import shutil

import pytest


def missing(reason):
    """Skips a test that lacks something from outside. In CI it fails instead."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or missing(f"{name} is not on PATH")
