"""No work at all: read the input once, and write a given number of bytes."""

import mmap
import os
import sys


def main(source: str, out: str, size: str) -> None:
    buffer = bytearray(4 << 20)
    with open(source, "rb", buffering=0) as log:
        while log.readinto(buffer):
            pass
    # Past the page cache, as shardmill writes. A mapping is aligned for that.
    file = os.open(f"{out}/bytes", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    aligned = mmap.mmap(-1, len(buffer))
    aligned.write(buffer)
    for _ in range(int(size) // len(buffer)):
        os.write(file, aligned)
    os.fsync(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
