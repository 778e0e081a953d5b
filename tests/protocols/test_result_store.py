from concurrent.futures import ThreadPoolExecutor

import pytest

from keras_osr.protocols.result_store import try_lock_directory


def test_lock_after_exception_keeps_directory_and_is_released(tmp_path):
    with pytest.raises(KeyboardInterrupt), try_lock_directory(tmp_path / "run"):
        raise KeyboardInterrupt
    assert (tmp_path / "run").exists()
    with (
        try_lock_directory(tmp_path / "run") as first,
        try_lock_directory(tmp_path / "run") as second,
    ):
        assert (first, second) == (True, False)
    assert not (tmp_path / "run").exists()


def test_lock_during_concurrent_removal_does_not_raise(tmp_path):
    def try_lock(_):
        with try_lock_directory(tmp_path / "run") as is_acquired:
            return is_acquired

    with ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(try_lock, range(300))))
    assert try_lock(None)
    assert list(tmp_path.iterdir()) == []
