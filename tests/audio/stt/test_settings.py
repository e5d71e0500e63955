import pytest
from pydantic import ValidationError

from roomside.audio.stt.settings import SttSettings


def test_removed_provider_error_names_the_upgrade_step():
    with pytest.raises(ValidationError, match='"moonshine" has been removed: set provider = "whisper"'):
        SttSettings(provider="moonshine")
