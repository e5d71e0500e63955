import os

import pytest

from roomside.daemon.instance_lock import AlreadyRunningError, lock_state_directory


def test_second_holder_is_rejected_until_the_first_releases(tmp_path):
    with lock_state_directory(tmp_path / "state"):
        for _ in range(2):
            with (
                pytest.raises(AlreadyRunningError, match=f"process {os.getpid()}$"),
                lock_state_directory(tmp_path / "state"),
            ):
                pass
    with lock_state_directory(tmp_path / "state"):
        assert (tmp_path / "state").stat().st_mode & 0o777 == 0o700


def test_unusable_directory_does_not_prevent_startup_or_swallow_errors(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="from the daemon"), lock_state_directory(tmp_path / "file/state"):
        raise OSError("from the daemon")
