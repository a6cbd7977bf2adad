"""Objects that users pickled or saved with an earlier release load, and do what new ones do."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.released.store_pickles import OUTPUTS, objects
from tests.released.test_promises import plain

HERE = Path(__file__).parent
STORED = sorted(HERE.glob("pickles/*/*.pickle"))
ROW = "42,Oslo,2.5,2.5,2.5\n"


def masks_of(splitter):
    return [[side.tolist() for side in bag] for bag in splitter.split(np.zeros((10, 1)))]


USES = {
    "dataset": lambda dataset, rows: plain(next(dataset.batches())),
    "transformer": lambda transformer, rows: plain(transformer(rows)),
    "encoder": lambda encoder, rows: plain(encoder.transform(rows)),
    "recipe": lambda recipe, rows: recipe.to_yaml(),
    "row_rules": lambda recipe, rows: recipe.to_yaml(),
    "time_rules": lambda recipe, rows: recipe.to_yaml(),
    "codes": lambda codes, rows: [codes.encode("age", "42"), codes.encode("quantile", "4.2")],
    "tokenizer": lambda tokenizer, rows: tokenizer.decode(tokenizer.encode(ROW)),
    "bags": lambda bags, rows: masks_of(bags),
    "ranking": lambda bags, rows: masks_of(bags),
    "splitter": lambda splitter, rows: masks_of(splitter),
}


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_pickle_does_what_a_new_object_does(path, tmp_path):
    outputs = shutil.copytree(HERE / "outputs" / path.parent.name, tmp_path / "outputs")
    rows, use = pd.read_csv(outputs / "table.csv", dtype=str), USES[path.stem]

    stored = pickle.loads(path.read_bytes().replace(OUTPUTS.encode(), bytes(outputs)))

    assert use(stored, rows) == use(objects(outputs)[path.stem], rows)


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("pickles/*/recipe.pickle")), ids=lambda path: path.parent.name
)
def test_a_program_need_not_import_shardmill_first(path):
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).label_name)"

    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "y\n"


def test_a_module_that_is_gone_has_only_what_pickles_name():
    with pytest.raises(ImportError):
        from shardmill.plugins.recipe.model import RECIPE_VERSION  # noqa: F401


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("pickles/*/*.keras")), ids=lambda path: path.parent.name
)
def test_a_stored_keras_model_gives_its_datasets_ids(path):
    import keras

    import shardmill.dataset.keras_layer

    outputs = HERE / "outputs" / path.parent.name
    rows, model = pd.read_csv(outputs / "table.csv", dtype=str), keras.saving.load_model(path)
    found = model({name: keras.ops.convert_to_tensor(rows[name].tolist()) for name in model.input})

    expected = next(shardmill.load(outputs / "ctr").batches())
    assert found["modulo"].numpy().tolist() == expected["modulo"].tolist()
