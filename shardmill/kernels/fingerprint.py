"""The 64-bit FarmHash fingerprint, which is what TensorFlow's `to_hash_bucket_fast` reduces."""

from typing import Any

import numpy as np

from shardmill.kernels.buffers import Array, Text
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import load_word

U = np.uint64
K0, K1, K2 = U(0xC3A5C85C97CB3127), U(0xB492B66FBE98F273), U(0x9AE16A3B2F90404F)
LOW = U(0xFFFFFFFF)


@inlined
def _turn(word: Any, bits: int) -> Any:
    return word >> U(bits) | word << U(64 - bits)


@inlined
def _fold(word: Any) -> Any:
    return word ^ word >> U(47)


@inlined
def _pair(left: Any, right: Any, factor: Any) -> Any:
    return _fold((right ^ _fold((left ^ right) * factor)) * factor) * factor


@inlined
def _up_to_16(head: Any, tail: Any, size: Any) -> Any:
    """Hash up to 16 bytes. `head` holds the first 8 and `tail` the last 8."""
    factor = K2 + U(2) * size
    if size >= 8:
        head += K2
        return _pair(_turn(tail, 37) * factor + head, (_turn(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _pair(size + ((head & LOW) << U(3)), head >> U(8) * (size - U(4)) & LOW, factor)
    if size == 0:
        return K2
    middle = head >> U(8) * (size >> U(1)) & U(0xFF)
    last = head >> U(8) * (size - U(1)) & U(0xFF)
    return _fold(((head & U(0xFF)) + (middle << U(8))) * K2 ^ (size + (last << U(2))) * K0) * K2


@inlined
def _quad(a: Any, b: Any, c: Any, d: Any, salt: Any, factor: Any) -> tuple[Any, Any]:
    partial = _turn(a + b, 43) + _turn(c, 30) + d
    return partial, _pair(partial, a + _turn(b + salt, 18) + c, factor)


@inlined
def _absorb(data: Array, at: int, a: Any, b: Any) -> tuple[Any, Any]:
    start, last = a + load_word(data, at), load_word(data, at + 24)
    end = start + load_word(data, at + 8) + load_word(data, at + 16)
    return end + last, _turn(b + start + last, 21) + _turn(end, 44) + start


@kernel
def _over_16(data: Array, start: int, size: int) -> Any:
    end = start + size
    if size <= 64:
        factor = K2 + U(2 * size)
        first = load_word(data, start) * (K1 if size <= 32 else K2)
        ending = load_word(data, end - 8) * factor, load_word(data, end - 16) * K2
        partial, whole = _quad(first, load_word(data, start + 8), ending[0], ending[1], K2, factor)
        if size <= 32:
            return whole
        return _quad(
            load_word(data, start + 16) * factor,
            load_word(data, start + 24),
            (partial + load_word(data, end - 32)) * factor,
            (whole + load_word(data, end - 24)) * factor,
            first,
            factor,
        )[1]
    x, y = U(81) * K2 + load_word(data, start), U(81) * K1 + U(113)
    z = _fold(y * K2 + U(113)) * K2
    v0 = v1 = w0 = w1 = U(0)
    factor, weight = K1, U(1)
    for step in range(start, end, 64):
        at = min(step, end - 64)
        if step + 64 >= end:
            factor, weight = K1 + ((z & U(0xFF)) << U(1)), U(9)
            w0 += U((size - 1) & 63)
            v0 += w0
            w0 += v0
        x = _turn(x + y + v0 + load_word(data, at + 8), 37) * factor ^ w1 * weight
        y = _turn(y + v1 + load_word(data, at + 48), 42) * factor
        y += v0 * weight + load_word(data, at + 40)
        z = _turn(z + w0, 33) * factor
        v0, v1 = _absorb(data, at, v1 * factor, x + w0)
        w0, w1 = _absorb(data, at + 32, z + w1, y + load_word(data, at + 16))
        x, z = z, x
    return _pair(_pair(v0, w0, factor) + _fold(y) * K0 + z, _pair(v1, w1, factor) + x, factor)


@kernel
def _fingerprints(views: Array, heap: Array, out: Array) -> None:
    for row in range(len(out)):
        first, second = views[2 * row], views[2 * row + 1]
        size, start = first & LOW, np.int64(second >> U(32))
        if size > 16:
            out[row] = _over_16(heap, start, np.int64(size))  # type: ignore[arg-type]
        elif size > 12:
            tail = load_word(heap, start + np.int64(size) - 8)
            out[row] = _up_to_16(load_word(heap, start), tail, size)
        else:
            head = first >> U(32) | second << U(32)
            extra = U(8) * (size - U(8))
            tail = head >> extra | second >> U(32) << (U(64) - extra) if size > 8 else head
            out[row] = _up_to_16(head, tail, size)


def fingerprints(text: Text) -> Array:
    out = np.empty(len(text.views) // 2, U)
    _fingerprints(*text, out)
    return out


def scrambled(identities: Array, seed: int, purpose: str) -> Array:
    """A seeded one-to-one mix (SplitMix64), so a draw depends on a row and never on its shard."""
    salt = _mix(np.array([seed % 2**64], U)) ^ U(int.from_bytes(purpose.encode()[:8], "little"))
    return _mix(identities.astype(U) * U(0x9E3779B97F4A7C15) + _mix(salt))


def uniform_draws(identities: Array, seed: int, purpose: str) -> Array:
    return (scrambled(identities, seed, purpose) >> U(11)) * 2.0**-53


def _mix(words: Array) -> Array:
    words = (words ^ words >> U(30)) * U(0xBF58476D1CE4E5B9)
    words = (words ^ words >> U(27)) * U(0x94D049BB133111EB)
    return words ^ words >> U(31)  # type: ignore[no-any-return]
