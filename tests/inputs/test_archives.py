"""Members of zip and tar archives."""

import shutil
import subprocess
import zipfile

import pyarrow.parquet as pq
import pytest

from shardmill import BadInput
from shardmill.cli import main
from tests.inputs import RECIPE, numbers, run, table_of, with_column
from tests.serverless import rows_in

KINDS = ["zip", "tar", "gztar", "xztar"]


def pack(path, kind, members):
    folder = path.with_name(f".{path.name}")
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return path.with_name(shutil.make_archive(path, kind, folder).rpartition("/")[2])


@pytest.mark.parametrize("kind", KINDS)
def test_the_only_data_file_is_read_cached_and_appended_to(tmp_path, out, kind):
    clutter = {"README.txt": "hi", "__MACOSX/._a.csv": "x", "d/.DS_Store": "x"}
    first = pack(tmp_path / "one", kind, {"d/a.csv": "n,y\n1,0\n2,1\n"} | clutter)

    result = run(first, out)
    assert [file.uri for file in result.manifest.inputs] == [f"{first}/d/a.csv"]
    assert [shard.name for shard in result.manifest.shards] == ["a_01.parquet"]
    assert not run(first, out).ran

    second = pack(tmp_path / "two", kind, {"b.csv": "n,y\n3,0\n"})
    again = pack(tmp_path / "again", "zip", {"c.csv": "n,y\n3,0\n"})
    run([first, second, again], out, append=True)
    assert numbers(out) == [1, 2, 3]


def test_several_data_files_are_listed_and_chosen_by_name_or_pattern(tmp_path, out):
    members = {f"d/day={day}/{day}.csv": f"n,y\n{day},0\n" for day in (2, 10)} | {"u.dat": "x"}
    archive = pack(tmp_path / "a", "zip", members)

    for member in (None, "other.csv"):
        with pytest.raises(BadInput, match="--member .* d/day=2/2.csv, d/day=10/10.csv, u.dat"):
            run(archive, out, member=member)
    run(archive, out, member="10.csv")
    assert numbers(out) == [10]
    run(archive, out, with_column("day"), member="*.csv")
    assert numbers(out) == numbers(out, "more") == [2, 10]


def test_member_is_refused_without_an_archive(tmp_path, out):
    (tmp_path / "a.csv").write_text("n,y\n1,0\n")

    with pytest.raises(BadInput, match="--member is for a zip or tar archive"):
        run(tmp_path / "a.csv", out, member="a.csv")


def test_gnu_tar_may_pack_parquet(tmp_path, out):
    pq.write_table(table_of(1, 2), tmp_path / "a.parquet")
    subprocess.run(["tar", "czf", "a.tgz", "./a.parquet"], cwd=tmp_path, check=True)

    run(tmp_path / "a.tgz", out)

    assert numbers(out) == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [("n,y\n1,0\nten,1\n", ", line 3, column n"), ("m,y\n1,0\n", " has no"), ("%PDF-1.4", " is a")],
)
def test_a_message_names_the_member(tmp_path, out, content, message):
    archive = pack(tmp_path / "a", "zip", {"d/a.csv": content})

    with pytest.raises(BadInput, match=f"{archive}/d/a.csv{message}"):
        run(archive, out)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_archive_is_refused_by_name(tmp_path, out, kind):
    archive = pack(tmp_path / "a", kind, {"a.csv": "n,y\n1,0\n"})
    content = archive.read_bytes()
    # A plain tar is cut where a header would begin, which tarfile takes for its end.
    archive.write_bytes(content[: content.index(b"n,y") + 512 if kind == "tar" else -4])

    with pytest.raises(BadInput, match=f"{archive} is cut short or damaged"):
        run(archive, out)


def test_a_members_path_is_never_written(tmp_path, out):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../../escaped.csv", "n,y\n1,0\n")

    run(tmp_path / "a.zip", out, member="../../../escaped.csv")

    assert numbers(out) == [1]
    assert not list(tmp_path.rglob("escaped.csv"))


def test_a_link_is_not_followed(tmp_path, out):
    (tmp_path / "private.csv").write_text("n,y\n1,0\n")
    (tmp_path / "a.csv").symlink_to(tmp_path / "private.csv")
    subprocess.run(["tar", "cf", "a.tar", "a.csv"], cwd=tmp_path, check=True)

    with pytest.raises(BadInput, match="a.tar/a.csv is a link"):
        run(tmp_path / "a.tar", out)


def test_expansion_past_the_limit_is_refused_before_anything_is_unpacked(tmp_path, out):
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("a.csv", "w") as member,
    ):
        member.writelines([bytes(1 << 20)] * 257)

    with pytest.raises(BadInput, match="a.zip expands to more than"):
        run(tmp_path / "a.zip", out)
    assert not list(out.rglob("*.csv"))


def test_a_split_by_files_goes_by_the_members_names(tmp_path, out):
    members = {"train.csv": "n,y\n1,0\n", "test.csv": "n,y\n2,0\n"}
    recipe = RECIPE | {"split": {"files": {"train": "train.csv", "test": "test.csv"}}}

    run(pack(tmp_path / "a", "zip", members), out, recipe, member="*.csv")

    assert [rows_in(out, split)[0]["n"] for split in ("train", "test")] == [1, 2]


def test_a_recipe_is_proposed_for_a_member(tmp_path, capsys):
    archive = pack(tmp_path / "a", "zip", {"a.csv": "age,y\n1,0\n2,1\n", "b.csv": "x\n"})

    assert main.run(["recipe", "init", str(archive), "--member", "a.csv", "--label", "y"]) == 0
    assert "age" in capsys.readouterr().out
