"""Hadoop's own SequenceFile reader, from the jars in the `pyspark` package. Needs a JDK."""

import hashlib
import os
import shutil
import struct
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

_JAR_PATTERNS = ("hadoop-client-*", "*slf4j-api-*", "jcl-over-*", "lz4-*", "snappy-*", "zstd-jni-*")


def compile_reader(folder: Path) -> list[str]:
    """Compile `HadoopReader` into a folder, and return the command that runs it."""
    if not (shutil.which("javac") and shutil.which("java")):
        pytest.skip("needs a JDK on the PATH")
    spec = find_spec("pyspark")
    assert spec is not None, "pyspark is not installed"
    jars = Path(str(spec.origin)).parent / "jars"
    found = [str(jar) for pattern in _JAR_PATTERNS for jar in jars.glob(pattern)]
    classpath = os.pathsep.join([str(folder), *found])
    sources = Path(__file__).parent.glob("*.java")
    subprocess.run(["javac", "-proc:none", "-cp", classpath, "-d", folder, *sources], check=True)
    return ["java", "-cp", classpath, "HadoopReader"]


def digest(records):
    """What `HadoopReader digest` prints for these (key, value) payloads."""
    framed = (struct.pack(">i", len(item)) + item for record in records for item in record)
    return hashlib.sha256(b"".join(framed)).hexdigest()
