import httpx
import numpy as np
from sklearn.metrics import roc_auc_score

import shardmill
from benchmarks.serving import COUNTS, TOKENS, as_ranking, example_server
from examples import scoring_server
from tests.serverless import run_job


def test_the_server_scores_raw_rows_as_the_model_scores_shards(shared, tmp_path):
    lines = (shared / "data/criteo_10k.tsv").read_text().splitlines(keepends=True)
    log, out, model = tmp_path / "train.txt", tmp_path / "out", tmp_path / "model.npz"
    log.write_text("".join(lines[:8000]))
    run_job(log, out, recipe="criteo")
    scoring_server.train(out, model)
    labels, *columns = zip(*(line.rstrip("\n").split("\t") for line in lines), strict=True)
    rows = [dict(zip(COUNTS + TOKENS, row, strict=True)) for row in zip(*columns, strict=True)]
    ids = scoring_server.ids_of(next(shardmill.load(out).batches(batch_size=3)))
    expected = scoring_server.predict(np.load(model)["weights"], ids).tolist()
    context, items = as_ranking(rows[:2])

    with example_server(out, model) as port, httpx.Client(trust_env=False) as client:

        def post(**body):
            return client.post(f"http://127.0.0.1:{port}/score", json=body)

        assert post(candidates=rows[:3]).json() == {"scores": expected, "bad_values": []}
        assert roc_auc_score(labels[8000:], post(candidates=rows[8000:]).json()["scores"]) > 0.68
        ranked = post(candidates=[items[0], items[1] | {"I13": "many"}], context=context).json()
        assert ranked["scores"][0] == expected[0]
        assert ranked["bad_values"] == [{"part": "rows", "row": 1, "column": "I13"}]
        assert "no column 'I1'" in post(candidates=items).json()["error"]
        assert post(rows=rows[:1]).status_code == post(candidates=7).status_code == 400
