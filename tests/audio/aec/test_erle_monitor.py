from roomside.audio.aec.erle_monitor import SPEECH_MASKING_ENERGY, ErleMonitor

LOUD_ENERGY = 100 * SPEECH_MASKING_ENERGY


def add_speech_blocks(monitor, erle_ratio, pause_energy, is_near_end_active=True):
    """Add 4 s in which every fifth block is a pause."""
    for index in range(125):
        energy = LOUD_ENERGY if index % 5 else pause_energy
        monitor.add_block(
            capture_energy=energy,
            error_energy=energy / erle_ratio,
            noise_energy=1e-6,
            is_near_end_active=is_near_end_active,
        )


def test_uncancelled_echo_is_a_failure_until_erle_recovers():
    monitor = ErleMonitor()
    add_speech_blocks(monitor, 1, LOUD_ENERGY / 1000)
    assert monitor.cancellation_failed
    add_speech_blocks(monitor, 4, LOUD_ENERGY / 1000)
    assert not monitor.cancellation_failed


def test_low_erle_is_a_failure_only_while_the_detector_mistakes_it_for_speech():
    monitor = ErleMonitor()
    for is_near_end_active in (False, True, False):
        add_speech_blocks(monitor, 1, LOUD_ENERGY / 1000, is_near_end_active)
        assert monitor.cancellation_failed is is_near_end_active


def test_unmeasured_stationary_noise_is_not_a_failure():
    monitor = ErleMonitor()
    add_speech_blocks(monitor, 1, LOUD_ENERGY / 2)
    assert not monitor.cancellation_failed
