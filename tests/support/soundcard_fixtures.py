import pytest


@pytest.fixture
def sound_card():
    """A virtual sound card. Give `sound_card.env` to the process that is to use it."""
    from tests.support.soundcard import SoundCard

    with SoundCard() as card:
        yield card
