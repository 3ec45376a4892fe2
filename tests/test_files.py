import errno
import os
import subprocess
import sys

import pytest

from probdicom.files import atomic, check_replaceable

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")


def test_the_next_write_clears_what_a_killed_one_left_of_the_same_file(tmp_path):
    program = "import os; from probdicom.files import atomic\nwith atomic('a[1].csv'), atomic('b.csv'): os._exit(0)"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert len(list(tmp_path.iterdir())) == 2
    with atomic(tmp_path / "a[1].csv") as partial:
        partial.write_text("new")
    assert len(list(tmp_path.iterdir())) == 2
    assert [path.name for path in tmp_path.rglob("*.csv")] == ["a[1].csv", "b.csv"]


def test_a_write_in_progress_is_not_cleared(tmp_path):
    with atomic(tmp_path / "out") as slow:
        slow.write_text("slow")
        with atomic(tmp_path / "out") as quick:
            quick.write_text("quick")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["slow"]


@posix
def test_permissions_are_an_ordinary_file_s_or_the_replaced_one_s(tmp_path):
    (tmp_path / "ordinary").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "earlier").touch(0o640)
    for name, like in ("new", "ordinary"), ("earlier", "earlier"):
        expected = (tmp_path / like).stat().st_mode
        with atomic(tmp_path / name) as partial:
            assert partial.parent.stat().st_mode == (tmp_path / "folder").stat().st_mode
            partial.unlink()
            partial.touch(0o600)  # as safetensors does
        assert (tmp_path / name).stat().st_mode == expected


@posix
@pytest.mark.parametrize("name", ["loop", "loop/out.csv"])
def test_a_loop_of_links_is_named(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="loop of symbolic links"):
        check_replaceable(tmp_path / name)


def test_a_full_disk_is_reported_under_the_final_name(tmp_path):
    with pytest.raises(OSError, match="No space") as failure, atomic(tmp_path / "out.csv"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert failure.value.filename == str(tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())
