import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import shardmill
from tests.sidecars import EVERY_KIND, write_events

torch = pytest.importorskip("torch")
torchrec = pytest.importorskip("torchrec")


def trained_dlrm(sizes, epochs):
    """TorchRec's DLRM, trained on epochs of batches of dense features, ids and labels."""
    from torchrec.models.dlrm import DLRM

    torch.manual_seed(0)
    tables = [
        torchrec.EmbeddingBagConfig(
            size, 8, name, feature_names=[name], weight_init_min=-0.01, weight_init_max=0.01
        )
        for name, size in sizes.items()
    ]
    model = DLRM(torchrec.EmbeddingBagCollection(tables), 13, [32, 8], [32, 1])
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for batches in epochs:
        for dense, ids, labels in batches:
            optimizer.zero_grad()
            torch.nn.BCEWithLogitsLoss()(model(dense, ids).ravel(), labels.float()).backward()
            optimizer.step()
    return model


@pytest.mark.parametrize("recipe", ["criteo-torchrec", "criteo-torchrec-min"])
def test_dlrm_learns_through_its_own_reader_and_through_ours(ctr, criteo, tmp_path, recipe):
    from torchrec.datasets.criteo import InMemoryBinaryCriteoIterDataPipe

    lines = criteo.read_text().splitlines(keepends=True)
    (tmp_path / "day_0").write_text("".join(lines[:8000]))
    (tmp_path / "day_1").write_text("".join(lines[8000:]))
    ctr(tmp_path / "day_0", recipe=recipe)
    ctr(tmp_path / "day_1", tmp_path / "later", fitted=tmp_path / "out")
    dataset = shardmill.load(tmp_path / "out")
    paths = [[f"{tmp_path}/out/day_0_{name}.npy"] for name in ("dense", "sparse", "labels")]
    sizes = dataset.embedding_sizes
    theirs = InMemoryBinaryCriteoIterDataPipe("train", *paths, 200, 0, 1, hashes=[*sizes.values()])
    ours = dataset.torch_dataset(batch_size=200, shuffle=True, lists="keyed")
    [later] = shardmill.load(tmp_path / "later").torch_dataset(batch_size=2000, lists="keyed")

    def our_epoch(epoch):
        ours.set_epoch(epoch)
        return ((batch["dense"], batch["sparse_features"], batch["labels"]) for batch in ours)

    their_epoch = [(each.dense_features, each.sparse_features, each.labels) for each in theirs]
    in_order = dataset.torch_dataset(batch_size=200, lists="keyed")
    for (dense, ids, labels), batch in zip(their_epoch, in_order, strict=True):
        assert torch.equal(dense, batch["dense"])
        assert labels.tolist() == batch["labels"].tolist()
        assert ids.keys() == batch["sparse_features"].keys()
        assert ids.values().tolist() == batch["sparse_features"].values().tolist()
        assert ids.lengths().tolist() == batch["sparse_features"].lengths().tolist()
    for epochs in ([their_epoch] * 3, map(our_epoch, range(3))):
        scores = trained_dlrm(sizes, epochs)(later["dense"], later["sparse_features"])
        auc = roc_auc_score(later["labels"], scores.detach().ravel())
        print(f"DLRM: AUC {auc:.3f}")
        assert auc > 0.65


def test_the_later_formula_is_torchrecs_own(ctr, criteo, tmp_path):
    from torchrec.datasets.criteo import BinaryCriteoUtils

    theirs = [str(tmp_path / f"{name}.npy") for name in ("dense", "sparse", "labels")]
    BinaryCriteoUtils.tsv_to_npys(str(criteo), *theirs)

    ctr(criteo, recipe="criteo-torchrec-min")

    ours = np.load(tmp_path / "out/criteo_10k_dense.npy")
    np.testing.assert_allclose(ours, np.load(theirs[0]), rtol=3e-7)


def test_every_kind_of_ids_is_keyed_without_its_padding(ctr, tmp_path):
    (tmp_path / "recipe.yaml").write_text(json.dumps(EVERY_KIND))
    ctr(write_events(tmp_path / "events.csv"), recipe=tmp_path / "recipe.yaml")
    dataset = shardmill.load(tmp_path / "out")
    [plain], rows = dataset.batches(), dataset.torch_dataset(lists="keyed")

    [batch] = torch.utils.data.DataLoader(rows, batch_size=None, num_workers=1)

    keyed = batch["sparse_features"].to_dict()
    assert {key: [row.tolist() for row in ids.to_dense()] for key, ids in keyed.items()} == {
        "item": plain["item"][:, None].tolist(),
        "history": [row[row != 0].tolist() for row in plain["history"]],
        "hashed": [row[row != 5].tolist() for row in plain["hashed"]],
        "tags": [row.tolist() for row in plain["tags"]],
        "recent": [row.tolist() for row in plain["recent"]],
        "c": plain["ids"][:, :1].tolist(),
        "d": plain["ids"][:, 1:].tolist(),
    }
    assert keyed.keys() == dataset.embedding_sizes.keys()
    assert set(batch) == {"click", "like", "price", "vector", "title", "weight", "sparse_features"}
