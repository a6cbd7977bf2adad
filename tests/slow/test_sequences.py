"""A thousand random sequences of appends, corrections, rollbacks and kills, against plain loops."""

import shutil

import pytest

from tests.dataset.corrections.sequences import play


@pytest.mark.parametrize("first", range(0, 1000, 50))
def test_each_kept_row_equals_a_fresh_run_after_every_step(tmp_path, first):
    for seed in range(first, first + 50):
        (folder := tmp_path / str(seed)).mkdir()
        assert len(play(folder, seed)) == 5
        shutil.rmtree(folder)
