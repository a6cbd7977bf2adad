"""No work at all: read the input once, and write a given number of bytes."""

import sys


def main(source: str, out: str, size: str) -> None:
    buffer = bytearray(4 << 20)
    with open(source, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    with open(f"{out}/bytes", "wb", buffering=0) as file:
        for _ in range(int(size) // len(buffer)):
            file.write(buffer)


if __name__ == "__main__":
    main(*sys.argv[1:])
