import pytest

from examples import keras_model


@pytest.mark.long
def test_the_saved_model_scores_raw_rows_as_it_scores_shards(inline, shared, tmp_path):
    result = keras_model.main(str(shared / "data/adult_test.csv"), str(tmp_path))

    assert result["validation AUC"] > 0.88
    assert result["largest difference on raw rows"] < 1e-6
