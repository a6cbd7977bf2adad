"""Demo input: made-up articles with the columns and files of PL-BERT's processed Wikipedia."""

import json
import random
from itertools import islice

import pyarrow as pa

from shardmill.storage import store

_SHARDS = 3
# A sentence takes one phrase of each group, as WordPiece tokens and the phonemes of each.
_PHRASES = [
    [
        ("The old miller", "ðɪ ˈoʊld mˈɪlɚ"),
        ("A young weave ##r", "ɐ jˈʌŋ wˈiːv ɚ"),
        ("The ferry ##man", "ðə fˈɛɹi mən"),
        ("Every shop ##keeper", "ˈɛvɹi ʃˈɑːp kiːpɚ"),
    ],
    [
        ("carried the grain", "kˈæɹid ðə ɡɹˈeɪn"),
        ("count ##ed 12 sack ##s", "kˈaʊnt ᵻd twˈɛlv sˈæk s"),
        ("paint ##ed the wheel", "pˈeɪnt ᵻd ðə wˈiːl"),
        ("slept", "slˈɛpt"),
    ],
    [
        ("beside the river", "bᵻsˈaɪd ðə ɹˈɪvɚ"),
        ("under the wind ##mill", "ˌʌndɚ ðə wˈɪnd mɪl"),
        ("at the market", "æt ðə mˈɑːɹkɪt"),
    ],
    [
        ("before sun ##rise .", "bᵻfˌoːɹ sˈʌn ɹaɪz ."),
        ("all winter long .", "ˈɔːl wˈɪntɚ lˈɔŋ ."),
        ("again !", "ɐɡˈɛn !"),
    ],
]


def write_demo(folder: str, rows: int) -> str:
    """Write a dataset of articles in a folder, and give its path."""
    dataset = store.join(folder, "articles")
    chance = random.Random(0)
    tokens = pa.list_(pa.string())
    schema = pa.schema({"inputs": tokens, "phonemes": tokens})
    names = [f"data-{shard:05}-of-{_SHARDS:05}.arrow" for shard in range(_SHARDS)]
    for shard, name in enumerate(names):
        articles = (_article(chance) for _ in range(shard, rows, _SHARDS))
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, schema) as writer:
            while batch := list(islice(articles, 1000)):
                writer.write_batch(pa.RecordBatch.from_pylist(batch, schema))
        store.write_bytes(store.join(dataset, name), stream.getvalue().to_pybytes())
    state = {"_data_files": [{"filename": name} for name in names]}
    store.write_bytes(store.join(dataset, "state.json"), json.dumps(state).encode())
    return dataset


def _article(chance: random.Random) -> dict[str, list[str]]:
    phrases = [chance.choice(group) for group in _PHRASES * chance.randint(1, 12)]
    spelt, spoken = (" ".join(side).split() for side in zip(*phrases, strict=True))
    return {"inputs": spelt, "phonemes": spoken}
