"""`Lanes`: a byte for each of 256 rows, which stay in vector registers from one step of a loop to the next.

numba's own loops would store them after every step. These instructions need AVX2, and take pointers to bytes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

N_LANES = 256
_WIDTH = 32  # of a register
_N_REGISTERS = N_LANES // _WIDTH
_BYTE, _INT32 = ir.IntType(8), ir.IntType(32)
_REGISTER, _HALF = ir.VectorType(_BYTE, _WIDTH), ir.VectorType(_BYTE, _WIDTH // 2)
_REGISTERS = ir.ArrayType(_REGISTER, _N_REGISTERS)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _REGISTERS)


_LANES = _Lanes()


def _address(builder: Any, pointer: Any, number: int, kind: Any = _REGISTER) -> Any:
    return builder.gep(builder.bitcast(pointer, kind.as_pointer()), [_INT32(number)])


def _load(builder: Any, pointer: Any, number: int, kind: Any = _REGISTER) -> Any:
    return builder.load(_address(builder, pointer, number, kind), align=1)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_REGISTER(ir.Undefined), builder.trunc(value, _BYTE), _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, _WIDTH)([0] * _WIDTH))


def _by_register(builder: Any, make: Callable[[int], Any]) -> Any:
    return cgutils.pack_array(builder, [make(number) for number in range(_N_REGISTERS)], _REGISTER)


def _choose(builder: Any, ask: Callable[[int], Any], if_true: Any, if_false: Any) -> Any:
    """Blend each register under the answer for it. LLVM would merge plain selects across branches, and then spill."""
    blend = _x86(builder, "pblendvb", 3)

    def choose(number: int) -> Any:
        sides = (builder.extract_value(side, number) for side in (if_false, if_true))
        return builder.call(blend, [*sides, builder.sext(ask(number), _REGISTER)])

    return _by_register(builder, choose)


def _x86(builder: Any, name: str, n_arguments: int) -> Any:
    kind = ir.FunctionType(_REGISTER, [_REGISTER] * n_arguments)
    return cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.{name}")


def _filled(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        register = _repeated(builder, arguments[0])
        return _by_register(builder, lambda number: register)

    return _LANES(types.int64), generate


def _load_lanes(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _by_register(builder, lambda number: _load(builder, arguments[0], number))

    return _LANES(pointer), generate


def _store_lanes(typing_context: Any, pointer: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for number in range(_N_REGISTERS):
            register = builder.extract_value(arguments[1], number)
            builder.store(register, _address(builder, arguments[0], number), align=1)

    return types.void(pointer, lanes), generate


def _where_below(typing_context: Any, signed: Any, bound: Any, if_true: Any, if_false: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        signed, bound = arguments[0], _repeated(builder, arguments[1])

        def is_below(number: int) -> Any:
            return builder.icmp_signed("<", _load(builder, signed, number), bound)

        return _choose(builder, is_below, *arguments[2:])

    return _LANES(signed, types.int64, if_true, if_false), generate


def _where_absent(typing_context: Any, located: Any, members: Any, if_true: Any, if_false: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        located, members = arguments[:2]
        twice = ir.VectorType(_INT32, _WIDTH)([*range(_WIDTH // 2)] * 2)
        halves = [_load(builder, members, number, _HALF) for number in range(2)]
        tables = [builder.shuffle_vector(half, half, twice) for half in halves]
        look_up = _x86(builder, "pshuf.b", 2)

        def is_absent(number: int) -> Any:
            in_low, in_high, bit = (_load(builder, located, part * _N_REGISTERS + number) for part in range(3))
            found = builder.or_(builder.call(look_up, [tables[0], in_low]), builder.call(look_up, [tables[1], in_high]))
            return builder.icmp_unsigned("==", builder.and_(found, bit), _REGISTER(None))

        return _choose(builder, is_absent, *arguments[2:])

    return _LANES(located, members, if_true, if_false), generate


# filled(value) has the same byte in all lanes.
filled: Any = intrinsic(_filled)
load_lanes: Any = intrinsic(_load_lanes)
store_lanes: Any = intrinsic(_store_lanes)
# where_below(signed, bound, if_true, if_false) chooses each lane by whether its signed byte is below the bound.
where_below: Any = intrinsic(_where_below)
# where_absent(located, members, if_true, if_false) chooses by whether a set of 256 bits lacks a lane's bin. The bin is
# located by three runs of lanes: its byte in the set's first half, that in the second, and the mask of its bit. In the
# half that it is not in, its byte is any from 128 on.
where_absent: Any = intrinsic(_where_absent)
