import pytest


def test_the_sequential_model_beats_the_most_popular_items(server, shared, tmp_path):
    pytest.importorskip("torch")
    from examples import sequential_model

    result = sequential_model.main(str(shared / "data/ml-100k/ml-100k.inter"), str(tmp_path))

    assert result["most popular"]["hit_rate"] > 0.04
    for measure, baseline in result["most popular"].items():
        assert result["model"][measure] > 1.5 * baseline
