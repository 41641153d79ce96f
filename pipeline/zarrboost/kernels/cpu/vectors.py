"""Vector instructions that numba's own loops do not become. LLVM splits them up for a processor that lacks them."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

VECTOR_BYTES = 32


def _add_vector(typing_context: Any, target: Any, target_at: Any, source: Any, source_at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bits = target.dtype.bitwidth
        vector = ir.VectorType(ir.IntType(bits), 8 * VECTOR_BYTES // bits)
        pointers = []
        for position in (0, 2):
            data = context.make_array(signature.args[position])(context, builder, arguments[position]).data
            pointers.append(builder.bitcast(builder.gep(data, [arguments[position + 1]]), vector.as_pointer()))
        builder.store(builder.add(*(builder.load(pointer, align=4) for pointer in pointers)), pointers[0], align=4)

    return types.void(target, target_at, source, source_at), generate


def _prefer_widest(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` takes only attributes without a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.void(), generate


# add_vector(target, i, source, j) adds VECTOR_BYTES of integers from flat position j to those from position i.
add_vector: Any = intrinsic(_add_vector)
# Called in a kernel or helper that is bound by arithmetic, it lets LLVM use AVX-512's full width. No result changes.
prefer_widest: Any = intrinsic(_prefer_widest)
