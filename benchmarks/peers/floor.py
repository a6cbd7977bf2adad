"""No work at all: read the input once, and write a given number of bytes."""

import os
import sys


def main(source: str, out: str, size: str) -> None:
    buffer = bytearray(4 << 20)
    with open(source, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    with open(f"{out}/bytes", "wb", buffering=0) as file:
        for turn in range(int(size) // len(buffer)):
            file.write(buffer)
            if turn % 8 == 7:  # as shardmill does, since reusing pages is faster than taking more
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    main(*sys.argv[1:])
