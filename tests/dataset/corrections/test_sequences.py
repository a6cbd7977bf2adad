"""A few of the random sequences. The slow suite plays a thousand."""

import pytest

from tests.dataset.corrections.sequences import play


@pytest.mark.parametrize("seed", [6, 41])
def test_each_kept_row_equals_a_fresh_run_after_every_step(tmp_path, seed):
    assert len(play(tmp_path, seed)) == 5
