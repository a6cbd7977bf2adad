import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.onnx_runtimes import HERE, check_runtime


def test_the_model_runs_with_only_onnx_runtime_and_numpy_installed(tmp_path):
    python = tmp_path / "bare/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    packages = [f"{name}=={version(name)}" for name in ("onnxruntime", "numpy")]
    install = ["--python", python, "install", "--no-deps", "--no-compile", *packages]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    check_runtime([python, "-I", HERE / "run_model.py"], tmp_path)


@pytest.fixture
def java():
    if not (jar := os.environ.get("ONNXRUNTIME_JAR")):
        pytest.skip("needs the path of ONNX Runtime's jar in ONNXRUNTIME_JAR")
    return ["java", "-cp", jar, HERE / "RunModel.java"]


def test_the_model_runs_in_java(java, tmp_path):
    check_runtime(java, tmp_path)


def test_a_jvm_with_a_decimal_comma_is_refused_and_told_what_to_set(java, tmp_path):
    if not Path("/usr/share/i18n/locales/de_DE").exists():
        pytest.skip("needs the sources of glibc's locales")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE"], check=True)
    german = ["env", "-u", "LC_ALL", f"LOCPATH={tmp_path}", "LANG=de_DE"]

    with pytest.raises(AssertionError, match="set LC_NUMERIC=C"):
        check_runtime([*german, *java], tmp_path)
    check_runtime([*german, "LC_NUMERIC=C", *java], tmp_path)
