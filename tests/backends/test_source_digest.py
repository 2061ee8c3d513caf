from netsharp.backends.native.request import source_digest


def test_a_pass_that_changes_or_moves_in_a_subfolder_changes_the_digest(tmp_path):
    digest = source_digest.__wrapped__
    (tmp_path / "schedule").mkdir()
    tiling = tmp_path / "schedule" / "tiling.py"
    tiling.write_text("ROWS = 4")
    first = digest(tmp_path)
    tiling.write_text("ROWS = 6")
    changed = digest(tmp_path)
    tiling.rename(tmp_path / "tiling.py")
    assert len({first, changed, digest(tmp_path)}) == 3
