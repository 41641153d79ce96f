"""Vector instructions that numba's own loops do not become. LLVM splits them up for a processor that lacks them."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from zarrboost.kernels.layouts import VECTOR_WORDS

_WORDS, _BYTES = ir.VectorType(ir.IntType(32), 8), ir.VectorType(ir.IntType(8), 8)


def _load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _store(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _add_vector(typing_context: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        one, other = (_load(builder, pointer, ir.VectorType(ir.IntType(64), VECTOR_WORDS)) for pointer in arguments)
        _store(builder, builder.add(one, other), arguments[0])

    return types.void(target, source), generate


def _permuted(builder: Any, words: Any, places: Any) -> Any:
    """Reorder a vector lane by lane, which LLVM makes one instruction where there is one."""
    out = _WORDS(ir.Undefined)
    for lane in map(ir.IntType(32), range(8)):
        out = builder.insert_element(out, builder.extract_element(words, builder.extract_element(places, lane)), lane)
    return out


def _dealing(width: int) -> tuple[Any, Any]:
    """Make the instructions `deal` and `pick` for entries that take so many lanes of 32 bits."""
    masks = range(1 << 8 // width)
    places = b"".join(bytes(at for at in range(8) if mask >> at // width & 1).ljust(8, b"\0") for mask in masks)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (source, mask), targets = arguments[:2], arguments[2:]
        table = context.insert_unique_const(builder.module, f"places_{width}", cgutils.make_bytearray(places))
        table, words = builder.bitcast(table, _BYTES.as_pointer()), _load(builder, source, _WORDS)
        for target, chosen in zip(targets, [builder.xor(mask, mask.type(masks[-1])), mask][-len(targets) :]):
            at = builder.zext(builder.load(builder.gep(table, [chosen]), align=1), _WORDS)
            _store(builder, _permuted(builder, words, at), target)
        return builder.ctpop(mask)

    def deal(typing_context: Any, source: Any, mask: Any, zeros: Any, ones: Any) -> Any:
        return types.int64(source, types.int64, source, source), generate

    def pick(typing_context: Any, source: Any, mask: Any, ones: Any) -> Any:
        return types.int64(source, types.int64, source), generate

    return intrinsic(deal), intrinsic(pick)


def _asking(in_set: bool) -> Any:
    """Make the instruction that tests the entries of eight rows in a column, against a set or else a threshold."""

    def ask(typing_context: Any, rows: Any, column: Any, question: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (rows, column, question), bins = arguments, _BYTES(ir.Undefined)
            int32, int64 = ir.IntType(32), ir.IntType(64)
            for lane in map(int32, range(8)):
                row = builder.zext(builder.load(builder.gep(rows, [lane])), int64)
                found = builder.load(builder.gep(column, [row]))
                bins = builder.insert_element(bins, builder.trunc(found, _BYTES.element), lane)
            if in_set:
                bins = builder.zext(bins, _WORDS)
                words = _permuted(builder, _load(builder, question, _WORDS), builder.lshr(bins, _WORDS([5] * 8)))
                answers = builder.trunc(
                    builder.lshr(words, builder.and_(bins, _WORDS([31] * 8))), ir.VectorType(ir.IntType(1), 8)
                )
            else:
                first = builder.insert_element(_BYTES(ir.Undefined), builder.trunc(question, ir.IntType(8)), int32(0))
                answers = builder.icmp_unsigned(">", bins, builder.shuffle_vector(first, first, _WORDS([0] * 8)))
            return builder.zext(builder.bitcast(answers, ir.IntType(8)), int64)

        return types.int64(rows, column, question if in_set else types.int64), generate

    return intrinsic(ask)


def _count_below(typing_context: Any, borders: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, lanes = ir.VectorType(arguments[1].type, 16), ir.VectorType(ir.IntType(32), 16)
        first = builder.insert_element(floats(ir.Undefined), arguments[1], lanes.element(0))
        repeated = builder.shuffle_vector(first, first, lanes([0] * 16))
        below = builder.fcmp_ordered("<", _load(builder, arguments[0], floats), repeated)
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(16)), lanes.element))

    return types.uint32(borders, borders.dtype), generate


def _as_float(typing_context: Any, whole: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        [value], double = arguments, ir.DoubleType()
        if whole.bitwidth < 64 or "-avx512dq" not in context.codegen().magic_tuple()[2]:
            return builder.sitofp(value, double)
        # Each half becomes the mantissa of a power of two. Only the last sum rounds.
        high = builder.xor(builder.lshr(value, value.type(32)), value.type((1023 + 84 << 52) + 2**31))
        low = builder.or_(builder.and_(value, value.type(2**32 - 1)), value.type(1023 + 52 << 52))
        rest = builder.fsub(builder.bitcast(high, double), double(2.0**84 + 2.0**63 + 2.0**52))
        return builder.fadd(rest, builder.bitcast(low, double))

    return (types.float64(whole), generate) if whole in types.signed_domain else None


def _scramble(typing_context: Any, number: Any, salt: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32 = ir.IntType(32)
        bits, salt = (builder.trunc(argument, int32) for argument in arguments)

        def folded(bits: Any, shift: int) -> Any:
            return builder.xor(bits, builder.lshr(bits, int32(shift)))

        bits = builder.xor(builder.mul(folded(bits, 16), int32(0x85EBCA6B)), salt)
        bits = folded(builder.mul(folded(bits, 13), int32(0xC2B2AE35)), 16)
        return builder.or_(builder.lshr(bits, int32(1)), int32(1))

    return types.int32(types.int64, types.int64), generate


def _prefer_widest(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` takes only attributes without a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.void(), generate


def _interleaving(count: int) -> Any:
    def hint(typing_context: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            def repeat(start: Any) -> Any:
                """Stands in for the builder's next branch, which is the loop's, since LLVM looks for the hint there."""
                del builder.branch
                module, jump = builder.module, builder.branch(start)
                loop = ir.MDValue(module, (), str(len(module.metadata)))
                loop.operands = loop, module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(count)])
                jump.set_metadata("llvm.loop", loop)
                return jump

            builder.branch = repeat

        return types.void(), generate

    return intrinsic(hint)


# add_vector(target, source) adds the VECTOR_WORDS words at one pointer to those at another.
add_vector: Any = intrinsic(_add_vector)
# count_below(borders, value) counts those of the sixteen floats at a pointer that are below a value.
count_below: Any = intrinsic(_count_below)
# float(x) of a signed integer. Before AVX-512, x86 would convert those of 64 bits one at a time.
as_float: Any = intrinsic(_as_float)
# scrambled(number, salt) is an odd int32 above zero, from MurmurHash3's finalizer with the salt added halfway. It works
# in 32 bits, which numba would widen, so a vector holds twice as many.
scrambled: Any = intrinsic(_scramble)
# Called in a kernel or helper that is bound by arithmetic, it lets LLVM use AVX-512's full width. No result changes.
prefer_widest: Any = intrinsic(_prefer_widest)
# As the last statement of a loop whose steps wait for one another, as those of `exp` do, it has four vectors worked on
# side by side. No result changes.
interleave: Any = _interleaving(4)
# Likewise for a short loop, of which several vectors at a time would leave most steps to be taken singly.
one_vector_at_a_time: Any = _interleaving(1)
# These take pointers. are_above(rows, column, threshold) gives a bit for each of eight 32-bit row numbers,
# and are_members(rows, column, members) likewise. The column may be of 16 bits, if its values are below 256.
are_above: Any = _asking(in_set=False)
are_members: Any = _asking(in_set=True)
# deal(source, mask, zeros, ones) writes a vector at each of the last two, which start with the entries whose bit in the
# mask is 0, and 1. It gives the number of ones. pick(source, mask, ones) writes the second alone.
deal_eight_rows, pick_eight_rows = _dealing(1)
deal_four_words, pick_four_words = _dealing(2)
