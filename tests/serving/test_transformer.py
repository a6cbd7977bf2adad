import copy
import logging
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shardmill
from shardmill import BadInput
from shardmill.engine.state import Fitted
from shardmill.plugins.ops.text import Lower
from shardmill.serving import mapped
from shardmill.serving.loaded import LoadedPlan
from tests.days import FEATURES, Days
from tests.serverless import as_rows, rows_in, run_forget, run_job

ROWS = 9000


def raw(n):
    return {"user": f"user number {n % 5000}", "item": f"i{n}", "price": str(n % 50), "code": "ff"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """An output whose vocabulary, side table and past are each large enough to be mapped."""
    folder = tmp_path_factory.mktemp("served")
    pd.DataFrame(map(raw, range(ROWS))).to_csv(folder / "log.csv", index=False)
    side = pd.DataFrame({"item": [f"i{n}" for n in range(ROWS)], "weight": np.arange(ROWS) / 7})
    side.to_csv(folder / "items.csv", index=False)
    features = [
        {"columns": "user", "ops": ["lower", "categorify"], "pack": "ids"},
        {"columns": "item", "ops": "categorify", "pack": "ids"},
        {"columns": "code", "ops": {"hash": {"method": "hex", "buckets": 1000}}},
        {"columns": ["price", "weight"], "ops": {"fill": -1}, "pack": "numbers"},
        {"columns": "price", "names": "paid", "history": {"by": "user", "last": 2}, "pad_to": 2},
    ]
    join = [{"path": str(folder / "items.csv"), "on": "item", "columns": ["weight"]}]
    run_job(folder / "log.csv", folder / "out", recipe={"features": features, "join": join})
    return folder / "out"


@pytest.fixture
def out(original, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_HOME", str(tmp_path / "home"))
    return shutil.copytree(original, tmp_path / "out")


def derived(folder):
    return sorted(path for path in Path(folder).rglob("*.arrow") if "serving" in path.parts)


def test_a_request_gets_its_rows_features_and_the_stored_past(out):
    [found] = as_rows(shardmill.load(out).transformer()(raw(7)))

    assert found == rows_in(out)[7] | {"paid": [7, 7]}
    assert found["numbers"] == [7, 1]


def test_the_context_is_encoded_once(out, monkeypatch):
    transformer, sizes = shardmill.load(out).transformer(), []
    candidates = [{name: raw(n)[name] for name in ("item", "price")} for n in range(50)]
    user = {"user": "USER number 3", "code": "0a"}
    expected = as_rows(transformer([row | user for row in candidates]))
    lower, annotate = Lower.apply, state_store_of(transformer).annotate
    monkeypatch.setattr(Lower, "apply", lambda op, c, x: sizes.append(len(c)) or lower(op, c, x))
    state_store_of(transformer).annotate = lambda b, *rest: (
        sizes.append(len(b.rows)) or annotate(b, *rest)
    )

    for form in (candidates, pd.DataFrame(candidates), pa.Table.from_pylist(candidates)):
        assert as_rows(transformer(form, context=user)) == expected
    assert set(sizes) == {1}
    assert as_rows(transformer([], context=user)) == []
    with pytest.raises(BadInput, match="Both the context and the rows have the column 'price'"):
        transformer(candidates, context=user | {"price": 1})
    with pytest.raises(BadInput, match="The context, row 1, column code: expected hexadecimal"):
        transformer(candidates, context=user | {"code": "xyz"})
    with pytest.raises(BadInput, match="Give the context as one dict"):
        transformer(candidates, context=[user])


def state_store_of(transformer):
    return transformer._current.loaded._state_store


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_a_bad_value_costs_only_itself_and_is_reported(out, form, caplog):
    dataset, rows = shardmill.load(out), [raw(n) for n in range(5)]
    faults = {
        (0, "price"): "many",
        (0, "code"): "xyz",
        (2, "item"): ["a", "b"],
        (3, "price"): {"amount": 1},
        (4, "price"): "1e999",
    }
    bad, blank = copy.deepcopy(rows), copy.deepcopy(rows)
    for (row, column), value in faults.items():
        bad[row][column], blank[row][column] = value, None
    given, reported = form(bad), []

    found = dataset.transformer(on_bad="missing")(given, report=reported.append)

    assert as_rows(found) == as_rows(dataset.transform(blank))
    assert {(each.row, each.column): each.value for each in reported} == faults
    assert "expected a finite number, found 'many'" in reported[1].cause
    assert pd.DataFrame(given)["price"][0] == "many"
    with caplog.at_level(logging.WARNING):
        dataset.transformer(on_bad="missing")(given)
    assert (
        "5 bad values counted as missing. The first, in the rows, row 1, column code" in caplog.text
    )
    with pytest.raises(BadInput, match="column"):
        dataset.transformer()(given)


def test_bad_values_in_the_context_and_the_events_are_reported_as_theirs(out):
    transformer, reported = shardmill.load(out).transformer(on_bad="missing"), []
    rows = [{"item": "i1", "user": "new"}, {"item": "\udc80", "user": "new"}]
    events = [raw(1) | {"user": "new", "price": price} for price in ("3", "three")]

    found = transformer(rows, events, context={"price": "?", "code": "1"}, report=reported.append)

    assert [each[:3] for each in reported] == [
        ("context", 0, "price"),
        ("events", 1, "price"),
        ("rows", 1, "item"),
    ]
    assert found["paid"].tolist() == [[3, 0]] * 2
    assert found["numbers"][1].tolist() == [-1, -1]
    with pytest.raises(BadInput, match="no column 'price'"):
        transformer(rows, context={"code": "1"})
    with pytest.raises(BadInput, match="`on_bad` must be 'error' or 'missing'"):
        shardmill.load(out).transformer(on_bad="skip")


def test_odd_requests_are_read_as_the_batch_engine_reads_them(out):
    transformer = shardmill.load(out).transformer()
    [plain] = as_rows(transformer(raw(12)))

    assert as_rows(transformer({name.upper(): v for name, v in raw(12).items()})) == [plain]
    assert as_rows(transformer(raw(12) | {"price": np.float32(12)})) == [plain]
    with_nul, lacking = as_rows(transformer([raw(12) | {"item": "i12\0"}, {"user": "a"}]))
    assert with_nul["ids"] == [plain["ids"][0], ROWS + 1]
    assert lacking["ids"][1] == ROWS
    with pytest.raises(BadInput, match="columns of different lengths"):
        transformer({name: [value] * len(name) for name, value in raw(1).items()})
    with pytest.raises(BadInput, match="Give a DataFrame"):
        transformer([raw(1), "text"])


def test_a_second_start_reads_no_table(out, monkeypatch):
    expected = as_rows(shardmill.load(out).transformer()(raw(7)))
    files = derived(out)
    monkeypatch.delattr(Fitted, "table")

    transformer = shardmill.load(out).transformer()

    assert len(files) == 4
    assert as_rows(transformer(raw(7))) == expected
    maps = Path("/proc/self/maps")
    assert not maps.exists() or all(str(file) in maps.read_text() for file in files)
    shutil.rmtree(out)
    assert as_rows(transformer(raw(7))) == expected


def test_an_index_that_was_cut_short_is_made_again_and_a_damaged_table_is_refused(out):
    expected = as_rows(shardmill.load(out).transform(raw(7)))
    for file in derived(out):
        file.write_bytes(file.read_bytes()[:1000])

    assert as_rows(shardmill.load(out).transform(raw(7))) == expected
    mapped.remove_derived_files(str(out))
    table = out / "fitted/item.parquet"
    table.write_bytes(table.read_bytes().replace(b"i77", b"i78"))
    with pytest.raises(BadInput, match="item.parquet does not match its checksum"):
        shardmill.load(out).transformer()


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9, 1])
def test_an_index_with_one_changed_byte_is_made_again(out, share):
    shardmill.load(out).transformer()
    whole = {file: file.read_bytes() for file in derived(out)}
    for file, content in whole.items():
        at = int(share * (len(content) - 1))
        file.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])

    shardmill.load(out).transformer()

    assert len(whole) == 4
    assert {file: file.read_bytes() for file in derived(out)} == whole


def test_an_output_that_cannot_be_written_is_indexed_in_the_home(out, tmp_path, caplog):
    # A file in the folder's place, since permissions do not bind root.
    (out / ".shardmill/serving").write_text("")
    expected = as_rows(shardmill.load(out).transform(raw(7)))

    assert len(derived(tmp_path / "home")) == 4
    mapped.remove_derived_files(str(out))
    assert derived(tmp_path) == []
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").write_text("")
    assert as_rows(shardmill.load(out).transform(raw(7))) == expected
    assert "each process builds its own" in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_forks_and_pickles_give_the_same_features(out):
    transformer = shardmill.load(out).transformer()
    requests = [[raw(n) for n in range(start, start + 20)] for start in range(0, 800, 20)]
    expected = [as_rows(transformer(rows)) for rows in requests]
    forking = multiprocessing.get_context("fork")
    answers = forking.Queue()
    child = forking.Process(target=lambda: answers.put(as_rows(transformer(requests[1]))))

    with ThreadPoolExecutor(8) as threads:
        found = threads.map(transformer, requests)
        child.start()
        assert list(map(as_rows, found)) == expected
    assert answers.get(timeout=60) == expected[1]
    child.join()
    assert len(pickled := pickle.dumps(transformer)) < 50_000
    assert as_rows(pickle.loads(pickled)(requests[2])) == expected[2]


@pytest.mark.parametrize("layout", [{}, {"output": {"shared_ids": True}}])
def test_it_switches_publications_between_requests_only(tmp_path, layout, monkeypatch):
    days = Days(tmp_path, **layout)
    days.add(1, grow=True)
    transformer = days.load().transformer(on_bad="missing")
    days.add(2, 3, grow=True)
    request = [days.raw[3019], days.raw[3019] | {"price": "bad"}]
    before = as_rows(transformer(request, report=id))
    encode, switched = LoadedPlan.encode, []

    def interrupted(loaded, *parts):
        if not switched:
            switched.append(transformer.publication)
            switched.append(transformer.refresh())
        return encode(loaded, *parts)

    monkeypatch.setattr(LoadedPlan, "encode", interrupted)

    assert as_rows(transformer(request, report=id)) == before
    assert (switched, transformer.publication, transformer.refresh()) == ([1, True], 3, False)
    [after] = as_rows(transformer(request[0]))
    assert after | {"click": 0} == days.rows()[3019] != before[0] | {"click": 0}


def test_a_new_fit_is_switched_to_only_on_request(tmp_path):
    days = Days(tmp_path)
    days.add(1)
    transformer = days.load().transformer()
    days.write(0)
    days.run(append=False, recipe=days.recipe | {"features": FEATURES[:2]})

    with pytest.raises(BadInput, match="fitted anew.*allow_refit"):
        transformer.refresh()
    assert "price" in transformer(days.raw[1000])
    assert transformer.refresh(allow_refit=True)
    assert "price" not in transformer(days.raw[1000])


def test_a_folder_that_was_deleted_and_filled_again_counts_as_a_new_fit(tmp_path):
    days = Days(tmp_path)
    days.add(1)
    transformer = days.load().transformer()
    shutil.rmtree(days.out)
    (days.inputs / "day01.csv").unlink()
    days.add(2, 3)

    with pytest.raises(BadInput, match="fitted anew"):
        transformer.refresh()


@pytest.mark.parametrize("place", ["out", "home"])
def test_forget_erases_the_indexes_and_a_refresh_forgets_too(tmp_path, monkeypatch, place):
    monkeypatch.setenv("SHARDMILL_HOME", str(tmp_path / "home"))
    out, key = tmp_path / "out", "user-number-4321"
    log = pd.DataFrame({"user": [f"user-number-{n}" for n in range(ROWS)], "price": range(ROWS)})
    log.to_csv(tmp_path / "log.csv", index=False)
    features = [
        {"columns": "user", "ops": "categorify"},
        {"columns": "price", "history": {"by": "user", "last": 2}, "pad_to": 2},
    ]
    run_job(tmp_path / "log.csv", out, recipe={"features": features})
    if place == "home":
        (out / ".shardmill/serving").write_text("")
    transformer = shardmill.load(out).transformer()
    stranger = as_rows(transformer({"user": "nobody"}))

    def files_with_the_key():
        return [file for file in derived(tmp_path) if key.encode() in file.read_bytes()]

    assert files_with_the_key() == derived(tmp_path / place)
    assert len(files_with_the_key()) == 2
    run_forget(out, "user", [key])

    assert derived(tmp_path) == []
    assert as_rows(transformer({"user": key})) != stranger
    assert transformer.refresh()
    assert as_rows(transformer({"user": key})) == stranger
    assert files_with_the_key() == []


def test_indexes_do_not_pile_up_over_publications(tmp_path):
    days, names = Days(tmp_path), []
    for day in (1, 2, 3):
        days.write(day, item=lambda row: f"{row['n']:0600}")
        days.run(grow=True)
        days.load().transformer()
        names += derived(days.out)

    assert len(names) == len(set(names)) == 3
