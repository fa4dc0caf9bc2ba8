import pytest
from keyway._trust import require_trusted


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o757])
def test_a_cache_that_others_can_write_to_is_refused(tmp_path, mode):
    tmp_path.chmod(0o755)
    require_trusted(tmp_path, "SOME_CACHE")
    tmp_path.chmod(mode)
    with pytest.raises(ImportError, match=f"other users can write to {tmp_path}.*SOME_CACHE"):
        require_trusted(tmp_path, "SOME_CACHE")
