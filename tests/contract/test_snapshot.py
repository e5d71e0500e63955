import pytest

from tests.contract.intended_changes import REMOVED
from tests.contract.snapshot import find_incompatibilities

EXPECTED = {"a default": 1, "a maximum": 10, "a minimum": 1}


@pytest.mark.parametrize(
    ("actual", "intended_changes", "incompatibility_count"),
    [
        (EXPECTED | {"b default": 2}, {}, 0),
        ({"a default": 1, "a maximum": 11}, {}, 0),
        (EXPECTED | {"a maximum": 9, "a minimum": 2}, {}, 2),
        (EXPECTED | {"a default": 2}, {}, 1),
        (EXPECTED | {"a default": 2}, {"a default": 2}, 0),
        (EXPECTED | {"a default": 3}, {"a default": 2}, 1),
        ({}, {}, 1),
        ({}, {"a default": REMOVED}, 0),
    ],
)
def test_only_additions_looser_bounds_and_intended_changes_pass(
    actual, intended_changes, incompatibility_count
):
    assert len(find_incompatibilities(EXPECTED, actual, intended_changes)) == incompatibility_count
