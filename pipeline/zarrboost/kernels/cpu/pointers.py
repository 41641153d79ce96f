"""Typed pointers into arrays, and counters that threads share.

Indexing a pointer costs no test for a negative index, and handing one on costs one register. A pointer does not keep
its array alive, so the array must be an argument of the kernel: numba frees a local one after its last use by name.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Pointer = Any


def _start_of(typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


def _advanced(typing_context: Any, pointer: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), generate


def _retyping(dtype: Any) -> Any:
    def retype(typing_context: Any, pointer: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(dtype)(pointer), generate

    return intrinsic(retype)


def _pointer_at(typing_context: Any, address: Any, scalar_type: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(scalar_type.instance_type)(types.int64, scalar_type), generate


def _prefetch(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(arguments[0], cgutils.voidptr_t), int32(0), int32(3), int32(1)])

    return types.void(pointer), generate


def _copy_items(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.raw_memcpy(builder, arguments[0], arguments[1], arguments[2], target.dtype.bitwidth // 8)

    return types.void(target, target, types.int64), generate


def _entry(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


def _count_up(typing_context: Any, counters: Any, index: Any, step: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _entry(context, builder, signature, arguments), arguments[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), generate


def _read_count(typing_context: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_entry(context, builder, signature, arguments), "acquire", 8)

    return types.int64(counters, types.int64), generate


# start_of(array) points to the first item of an array, and advanced(pointer, count) so many items further on.
start_of: Any = intrinsic(_start_of)
advanced: Any = intrinsic(_advanced)
# These give the same memory as items of eight bytes, and of one.
as_words: Any = _retyping(types.int64)
as_bytes: Any = _retyping(types.uint8)
# pointer_at(address, np.uint8) is for `bin_matrix` alone, which keeps the addresses of blocks' arrays.
pointer_at: Any = intrinsic(_pointer_at)
# prefetch(pointer) asks for its line of the cache, without waiting for it.
prefetch: Any = intrinsic(_prefetch)
# copy_items(target, source, count) copies between two ranges that do not overlap.
copy_items: Any = intrinsic(_copy_items)
# count_up(counters, index, step) raises a counter and gives what it was, so that no two threads get the same.
count_up: Any = intrinsic(_count_up)
# A thread that sees a counter's new value also sees all that was written before it was raised.
read_count: Any = intrinsic(_read_count)
