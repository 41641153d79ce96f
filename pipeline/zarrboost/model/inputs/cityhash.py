"""CityHash64 1.0.2 in plain Python, whose low 32 bits are a level's hash. Sums and products wrap at 64 bits."""

from __future__ import annotations

_MASK = 2**64 - 1
_K0, _K1, _K2, _K3 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC949D7C7509E6557
_MIXER = 0x9DDFEA08EB382D69


def _word(data: bytes, at: int, size: int = 8) -> int:
    """Read a little-endian word. A negative position counts from the end."""
    return int.from_bytes(data[at : at + size or None], "little")


def _turned(value: int, bits: int) -> int:
    value &= _MASK
    return (value >> bits | value << 64 - bits) & _MASK


def _folded(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _of_two(low: int, high: int) -> int:
    return _folded((high ^ _folded((low ^ high) * _MIXER)) * _MIXER) * _MIXER & _MASK


def _short(data: bytes, size: int) -> int:
    if size > 16:
        a, b, c, d = _word(data, 0) * _K1, _word(data, 8), _word(data, -8) * _K2, _word(data, -16) * _K0
        return _of_two(_turned(a - b, 43) + _turned(c, 30) + d, a + _turned(b ^ _K3, 20) - c + size)
    if size > 8:
        return _of_two(_word(data, 0), _turned(_word(data, -8) + size, size)) ^ _word(data, -8)
    if size >= 4:
        return _of_two(size + (_word(data, 0, 4) << 3), _word(data, -4, 4))
    if not size:
        return _K2
    return _folded((data[0] + (data[size >> 1] << 8)) * _K2 ^ (size + (data[-1] << 2)) * _K3) * _K2


def _half(data: bytes, start: int, at: int) -> tuple[int, int]:
    """Mix the three words from `at` on into one half of a medium text's hash."""
    second, last = start + _word(data, at), _word(data, at + 16)
    third = second + _word(data, at + 8)
    return third + last, _turned(start + last, 52) + _turned(start, 37) + _turned(second, 7) + _turned(third, 31)


def _medium(data: bytes, size: int) -> int:
    front = _half(data, _word(data, 0) + (size + _word(data, -16)) * _K0, 8)
    back = _half(data, _word(data, 16) + _word(data, -32), -24)
    return _folded(_folded((front[0] + back[1]) * _K2 + (back[0] + front[1]) * _K0) * _K0 + front[1]) * _K2


def _stirred(data: bytes, at: int, a: int, b: int) -> tuple[int, int]:
    """Mix two seeds with the four words from `at` on."""
    first, last = a + _word(data, at), _word(data, at + 24)
    third = first + _word(data, at + 8) + _word(data, at + 16)
    return (third + last) & _MASK, (_turned(b + first + last, 21) + _turned(third, 44) + first) & _MASK


def _long(data: bytes, size: int) -> int:
    y = _word(data, -16) ^ _K1
    v, w = _stirred(data, -64, size, y), _stirred(data, -32, size * _K1, _K0)
    z = (_word(data, -56) ^ _K0) + _folded(v[1]) * _K1
    x, y = _turned(z + _word(data, 0), 39) * _K1, _turned(y, 33) * _K1
    for at in range(0, (size - 1) & ~63, 64):
        x = _turned(x + y + v[0] + _word(data, at + 16), 37) * _K1 ^ w[1]
        y = _turned(y + v[1] + _word(data, at + 48), 42) * _K1 ^ v[0]
        z = _turned(z ^ w[0], 33)
        v, w = _stirred(data, at, v[1] * _K1, x + w[0]), _stirred(data, at + 32, z + w[1], y)
        x, z = z, x
    return _of_two(_of_two(v[0], w[0]) + _folded(y) * _K1 + z, _of_two(v[1], w[1]) + x)


def level_hash(text: str) -> int:
    """Give the low 32 bits of a text's CityHash64, unsigned."""
    size = len(data := text.encode())
    return (_short if size <= 32 else _medium if size <= 64 else _long)(data, size) & 0xFFFFFFFF
