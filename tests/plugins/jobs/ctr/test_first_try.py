"""With only `--label`, the first run is right, or says why it cannot be."""

import random

import pytest

import shardmill
from shardmill import BadInput
from tests.serverless import rows_in, run_job


def write(path, **columns):
    path.parent.mkdir(exist_ok=True)
    lines = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


def drawn(values, count=300, seed=0):
    return random.Random(seed).choices(list(values), k=count)


CLICKS = drawn([0, 0, 0, 1], seed=1)
SHOPS = drawn(["north", "south", "east"], seed=2)


@pytest.fixture
def encoded(tmp_path):
    """The columns of the shards that some columns give."""

    def columns(label="click", **given):
        path = write(tmp_path / "log.csv", **{"shop": SHOPS, "click": CLICKS} | given)
        run_job(path, tmp_path / "out", label=label)
        rows = rows_in(tmp_path / "out")
        return {name: [row[name] for row in rows] for name in rows[0]}

    return columns


def same_groups(first, second):
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


@pytest.mark.parametrize(
    "codes",
    [drawn(range(90)), [int(random.Random(n).paretovariate(0.7)) for n in range(300)]],
    ids=["even", "skewed"],
)
def test_whole_numbers_that_may_be_codes_keep_an_id_each_and_get_buckets_too(encoded, codes):
    found = encoded(placement=codes)

    assert same_groups(found["placement"], codes)
    buckets = [bucket for _, bucket in sorted(zip(codes, found["placement_bucket"], strict=True))]
    assert buckets == sorted(buckets) != buckets[:1] * 300


@pytest.mark.parametrize("common", [0, 9.5, 1000], ids=["lowest", "middle", "highest"])
def test_a_common_value_has_a_bucket_to_itself(encoded, common):
    prices = [common] * 294 + [1.5, 2.5, 3.5, 20.5, 21.5, 22.5]
    buckets = encoded(price=prices)["price"]

    assert buckets[0] not in buckets[294:]


@pytest.mark.parametrize("last", [0, 0.5], ids=["whole", "with a fraction"])
def test_a_label_past_float32_stays_exact(encoded, last):
    amounts = [*(2**24 + 2 * n + 1 for n in range(299)), last]

    assert encoded("amount", amount=amounts)["amount"] == amounts


def test_ids_are_one_in_files_with_and_without_a_gap(tmp_path):
    write(tmp_path / "logs/1.csv", user=[5, 6, 7], click=[0, 1, 0])
    run_job(tmp_path / "logs", tmp_path / "out", label="click", append=True)
    write(tmp_path / "logs/2.csv", user=["7.0", "", "5.0"], click=[0, 1, 0])
    run_job(tmp_path / "logs", tmp_path / "out", append=True)

    assert [row["user"] for row in rows_in(tmp_path / "out")] == [0, 1, 2, 2, 3, 0]
    assert shardmill.load(tmp_path / "out").transform({"user": "6.0"})["user"] == [1]


LEAKS = {
    "inverted": [1 - click for click in CLICKS],
    "in words": ["opened" if click else "ignored" for click in CLICKS],
    "one slip": [1 - CLICKS[0], *CLICKS[1:]],
    "outcome": [drawn(["cart", "order"], 1, n)[0] if c else "view" for n, c in enumerate(CLICKS)],
    "stars": [drawn(range(7, 11) if c else range(1, 7), 1, n)[0] for n, c in enumerate(CLICKS)],
    "present": [f"{n}.5" if click else "" for n, click in enumerate(CLICKS)],
    "absent": ["N/A" if click else f"{n}.5" for n, click in enumerate(CLICKS)],
    "present for some": [f"{n}.5" if c and n % 2 else "" for n, c in enumerate(CLICKS)],
    "bought": [click * (n % 2) for n, click in enumerate(CLICKS)],
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_column_that_gives_the_label_away_is_left_out_with_the_reason(encoded, tmp_path, kind):
    assert list(encoded(other=LEAKS[kind])) == ["click", "shop"]
    assert (
        "other is left out: it gives the label click away"
        in (tmp_path / "out/recipe.yaml").read_text()
    )


def test_a_copy_of_a_number_in_another_unit_is_left_out(encoded):
    euros = [n * 7 % 300 + 0.5 for n in range(300)]

    assert "cents" not in encoded("euros", euros=euros, cents=[100 * n for n in euros])


def test_a_strong_feature_is_no_leak(encoded):
    noise = drawn([0] * 9 + [1], seed=3)
    strong = [click ^ flip for click, flip in zip(CLICKS, noise, strict=True)]

    assert same_groups(encoded(member=strong)["member"], strong)


@pytest.mark.parametrize(
    ("one", "zero"),
    [
        ("converted", "not converted"),
        ("Click", "no_click"),
        ("paid", "unpaid"),
        ("click", "view"),
        ("Y", "N"),
        (">50K", "<=50K"),
        ("yes", ""),
        ("x", ""),
    ],
)
def test_a_label_is_read_by_its_meaning_whichever_value_is_rarer(encoded, one, zero):
    for labels in (CLICKS, [1 - click for click in CLICKS]):
        words = [one if label else zero for label in labels]
        assert encoded("outcome", outcome=words, click=SHOPS)["outcome"] == labels


@pytest.mark.parametrize(
    "words", [["cat", "dog"], ["m", "f"], ["failure", "normal"], list("abcde")], ids=str
)
def test_a_label_whose_words_do_not_say_which_is_1_is_refused(encoded, words):
    with pytest.raises(BadInput, match="`positive` for 1 and `negative` for 0"):
        encoded("kind", kind=drawn(words))


def test_a_label_with_one_class_is_refused(encoded):
    with pytest.raises(BadInput, match="label click is 0 in all 300 rows"):
        encoded(click=[0] * 300)


@pytest.mark.parametrize(
    ("name", "good"),
    [
        ("price", [f"{n}.25" for n in range(300)]),
        ("seen_at", [f"2026-02-{1 + n % 28:02} 08:00" for n in range(300)]),
        ("click", CLICKS),
    ],
    ids=["number", "time", "label"],
)
def test_a_few_bad_cells_are_bad_rows(tmp_path, name, good):
    cells = [*good[:7], "#REF!", *good[8:99], "1O.5", *good[100:]]
    path = write(tmp_path / "log.csv", **{"shop": SHOPS, "click": CLICKS} | {name: cells})

    with pytest.raises(BadInput, match=f"line 9, column {name}: .*#REF!"):
        run_job(path, tmp_path / "out", label="click")
    result = run_job(path, tmp_path / "out", label="click", on_bad_row="skip")
    assert result.manifest.dropped == {"bad": 2}


@pytest.mark.parametrize("spelling", ["${}", "{} kg", "{}%", "{} €"])
def test_amounts_with_one_unit_are_amounts(encoded, tmp_path, spelling):
    amounts = [n * 7 % 300 + 0.5 for n in range(300)]
    plain = encoded(size=amounts)["size"]

    assert encoded(size=list(map(spelling.format, amounts)))["size"] == plain
    with pytest.raises(BadInput, match="3 lb"):
        shardmill.load(tmp_path / "out").transform({"shop": "east", "size": "3 lb"})


def test_every_file_is_sampled(tmp_path):
    for day in range(30):
        prices = drawn(["1.5", "2.5"], 40) if day == 17 else [""] * 40
        write(
            tmp_path / f"logs/{day}.csv",
            shop=drawn("ab", 40, day),
            price=prices,
            click=drawn("01", 40, day + 50),
        )
    result = run_job(tmp_path / "logs", tmp_path / "out", label="click")

    uses = {each["column"]: each["use"] for each in result.manifest.details["decisions"]}
    assert uses["price"] == "bucketize"


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_1.csv", "test_1.csv"),
        ("train/a.csv", "test/a.csv"),
        ("all.csv", "Test.csv"),
        ("u.train", "u.test"),
    ],
)
def test_files_that_say_train_and_test_are_kept_apart(tmp_path, train, test):
    (logs := tmp_path / "logs").mkdir()
    files = [
        write(logs / train, shop=SHOPS, click=CLICKS),
        write(logs / test, shop=["west"] * 2, click=[0, 1]),
    ]
    result = run_job(files, tmp_path / "out", label="click")

    assert result.manifest.details["splits"] == {"train": 300, "test": 2}


def test_the_log_of_an_ab_test_is_no_test_set(tmp_path):
    write(tmp_path / "logs/monday.csv", shop=SHOPS, click=CLICKS)
    write(tmp_path / "logs/ab_test_tuesday.csv", shop=["west"] * 2, click=[0, 1])
    run_job(tmp_path / "logs", tmp_path / "out", label="click")

    assert len(rows_in(tmp_path / "out")) == 302


def test_a_column_that_says_train_and_test_is_the_split_and_no_feature(encoded, tmp_path):
    assert list(encoded(part=["train"] * 250 + ["TEST"] * 50)) == ["click", "shop"]
    assert len(rows_in(tmp_path / "out", "test")) == 50


def test_the_split_by_time_that_is_offered_holds_out_the_last_fifth(encoded, tmp_path):
    encoded(ts=[1_700_000_000 + 600 * n for n in range(300)])
    recipe = tmp_path / "out/recipe.yaml"
    recipe.write_text(recipe.read_text().replace("# split:", "split:"))
    result = run_job(tmp_path / "log.csv", tmp_path / "out", label="click")

    assert result.manifest.details["splits"] == {"train": 240, "validation": 60}


def test_serial_dates_are_times_and_a_duration_of_that_size_is_not(encoded):
    # 45,658 is Wednesday, 1 January 2025.
    serials = [f"{45_658 + n / 24:.6f}" for n in range(300)]
    found = encoded(date=serials, dwell_time=serials)

    assert found["date_hour"] == [n % 24 for n in range(300)]
    assert found["date_weekday"] == [n // 24 % 7 for n in range(300)]
    assert "dwell_time" in found


def test_a_column_named_like_a_range_is_one_column(encoded):
    assert same_groups(encoded(**{"q1..q4": SHOPS})["q1 .. q4"], SHOPS)


def test_a_header_of_numbers_is_found_by_the_label(tmp_path):
    path = write(
        tmp_path / "log.csv", **{"205": drawn("123"), "206": drawn("45", seed=5), "buy": CLICKS}
    )

    assert run_job(path, tmp_path / "out", label="buy").rows == 300


def test_criteos_recipe_is_the_default_under_its_own_headers_alone(tmp_path):
    def run(*names):
        path = write(tmp_path / "log.csv", **{name: [0, 1, 1] for name in names})
        return run_job(path, tmp_path / "out").rows

    assert run("click", *(f"int_{n}" for n in range(13)), *(f"cat_{n}" for n in range(26))) == 3
    with pytest.raises(BadInput, match="--label"):
        run("label", *(f"x{n}" for n in range(39)))


@pytest.mark.parametrize("click", [CLICKS, [*CLICKS[:-1], "NA"]], ids=["labelled", "with a gap"])
def test_a_word_for_missing_among_numbers_stays_a_value_among_countries(encoded, click):
    countries, prices = (
        drawn(["NA", "DE", "", "null"]),
        drawn(["NA", "1.5", "20.25", "", "null"], seed=3),
    )

    found = encoded(click=click, country=countries, **{"net price": prices})

    count = len(found["click"])
    assert count == 300 - click.count("NA")
    assert same_groups(found["country"], [each.replace("null", "") for each in countries[:count]])
    assert same_groups(found["net price"], [each.strip("NAnul") for each in prices[:count]])
