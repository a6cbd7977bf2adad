"""Machine instructions that Numba does not expose, as portable LLVM operations.

Numba's cache does not notice edits here: delete the `__pycache__` folders after one.
Words are little-endian, as on every CPU that Numba supports.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _untyped_intrinsic

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _untyped_intrinsic

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any, size: int) -> Any:
    """A pointer to `size` items at an offset of an array, checked when bounds checks are on."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for touched in (offset, builder.add(offset, offset.type(size - 1))):
            cgutils.do_boundscheck(context, builder, touched, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), pointee.as_pointer())


@intrinsic
def load_word(typing_context: Any, data: Any, offset: Any) -> Any:
    """The 8 bytes at an offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, _I64, 8), align=1)

    return types.uint64(data, offset), generate


@intrinsic
def store_word(typing_context: Any, data: Any, offset: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, _I64, 8), align=1)

    return types.void(data, offset, types.uint64), generate


@intrinsic
def store_half_word(typing_context: Any, data: Any, offset: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, _I32, 4), align=1)

    return types.void(data, offset, types.uint32), generate


@intrinsic
def copy_pair(typing_context: Any, target: Any, index: Any, source: Any, offset: Any) -> Any:
    """Copy two words from one array to another, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pair, given = ir.VectorType(_I64, 2), types.void(*signature.args[2:])
        words = builder.load(_address(context, builder, given, args[2:], pair, 2), align=8)
        builder.store(words, _address(context, builder, signature, args, pair, 2), align=8)

    return types.void(target, index, source, offset), generate


@intrinsic
def array_at(typing_context: Any, address: Any, length: Any, dtype: Any) -> Any:
    """Like `numba.carray`, which takes no plain address. The caller keeps the memory alive."""
    kind = types.Array(dtype.dtype, 1, "C", readonly=True)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item, array = context.get_data_type(kind.dtype), context.make_array(kind)(context, builder)
        data, size = (
            builder.inttoptr(args[0], item.as_pointer()),
            _I64(context.get_abi_sizeof(item)),
        )
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64, dtype), generate


@intrinsic
def match_bytes(typing_context: Any, data: Any, offset: Any, byte: Any) -> Any:
    """A mask with a bit for each of the 64 bytes at an offset that equals `byte`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_I8, 64)
        loaded = builder.load(_address(context, builder, signature, args, vector, 64), align=1)
        first = builder.insert_element(vector(ir.Undefined), args[2], _I32(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(_I32, 64)(None))
        return builder.bitcast(builder.icmp_unsigned("==", loaded, spread), _I64)

    return types.uint64(data, offset, types.uint8), generate


@intrinsic
def high_bits(typing_context: Any, data: Any, offset: Any) -> Any:
    """A mask with the highest bit of each of the 64 bytes at an offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_I8, 64)
        loaded = builder.load(_address(context, builder, signature, args, vector, 64), align=1)
        return builder.bitcast(builder.icmp_signed("<", loaded, vector(None)), _I64)

    return types.uint64(data, offset), generate


@intrinsic
def store_short_view(
    typing_context: Any, views: Any, index: Any, data: Any, offset: Any, length: Any
) -> Any:
    """Write the two words of Arrow's view of up to 12 bytes, as one vector. Reads 16 bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words, octets = ir.VectorType(_I32, 4), ir.VectorType(_I8, 16)
        source = types.void(*signature.args[2:4])
        text = builder.load(_address(context, builder, source, args[2:4], words, 16), align=1)
        size = builder.insert_element(words(ir.Undefined), builder.trunc(args[4], _I32), _I32(0))
        view = builder.shuffle_vector(text, size, words([4, 0, 1, 2]))
        spread = builder.bitcast(size, octets)
        spread = builder.shuffle_vector(spread, spread, ir.VectorType(_I32, 16)(None))
        is_kept = builder.icmp_signed("<", octets(list(range(-4, 12))), spread)
        view = builder.select(is_kept, builder.bitcast(view, octets), octets(None))
        builder.store(view, _address(context, builder, signature, args, octets, 2), align=1)

    return types.void(views, index, data, offset, types.int64), generate


@intrinsic
def trailing_zeros(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@intrinsic
def leading_zeros(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@intrinsic
def count_ones(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), generate


@intrinsic
def float_bits(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], _I64)

    return types.int64(types.float64), generate


@intrinsic
def select(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice without a branch, for conditions that the CPU cannot predict."""
    kind = types.unliteral(if_false)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return kind(types.boolean, kind, kind), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading one item of a flat array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        pointer = builder.bitcast(builder.gep(data, [args[1]]), _I8.as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.uint64), generate


def _has_crc_instruction(context: Any) -> bool:
    triple, _, features = context.codegen().magic_tuple()
    return triple.startswith("x86_64") and "+sse4.2" in features.split(",")


@intrinsic
def has_crc_instruction(typing_context: Any) -> Any:
    """Known when compiling. Numba keys its cache by CPU, so it never runs on the wrong one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.true_bit if _has_crc_instruction(context) else cgutils.false_bit

    return types.boolean(), generate


@intrinsic
def crc_instruction(typing_context: Any, crc: Any, word: Any) -> Any:
    """CRC32C advanced over 8 bytes. Call only where `has_crc_instruction()`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _has_crc_instruction(context):
            return args[0]
        kind = ir.FunctionType(_I64, [_I64, _I64])
        name = "llvm.x86.sse42.crc32.64.64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return types.uint64(types.uint64, types.uint64), generate
