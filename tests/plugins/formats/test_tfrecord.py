import pyarrow as pa
import pytest

from shardmill import BadInput
from shardmill.plugins.formats.tfrecord import TFRecord


@pytest.mark.parametrize("numbers", [[0, 10**9], [-5, 1], [3, 1], [1]])
def test_numbers_among_texts_are_refused_and_not_taken_for_places_in_the_file(tmp_path, numbers):
    columns = [pa.array([numbers], pa.large_list(pa.int64())), pa.array(["a"], pa.large_string())]
    shard = tmp_path / "shard"
    shard.write_bytes(b"".join(TFRecord().encode({"t": [each]}).tobytes() for each in columns))

    with pytest.raises(BadInput, match="do not have the features in its manifest"):
        list(TFRecord().read([str(shard)], pa.schema({"t": pa.large_string()})))
