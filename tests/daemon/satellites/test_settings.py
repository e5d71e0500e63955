import pytest
from pydantic import ValidationError

from roomside.daemon.satellites.settings import SatelliteSettings


def test_machine_with_two_rooms_is_rejected():
    with pytest.raises(ValidationError, match="more than one room"):
        SatelliteSettings(rooms={"den": "pi", "hall": "PI"})
