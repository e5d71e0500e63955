from functools import partial

import pytest

from tests.support.satellite import run_host


@pytest.fixture
def start_host(tmp_path, localapi, default_models):
    """`async with start_host(**config) as application:`"""
    return partial(run_host, tmp_path / "host", localapi, default_models)
