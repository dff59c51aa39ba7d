"""Which side of a line a point is on, exactly, for all finite doubles."""

from sparkgeo.kernels.intrinsics import float_bits, stack_integers
from sparkgeo.kernels.jit import helper, kernel

# Shewchuk's bound on the determinant's rounding error, rounded up, and a floor for underflow.
RELATIVE_ERROR = 2.0**-51
UNDERFLOW = 2.0**-1000

_LIMB_BITS = 27
_LIMB_MASK = (1 << _LIMB_BITS) - 1
_LIMBS = 160  # two exponents of up to 2046, and two significands


@helper
def orientation(ax: float, ay: float, bx: float, by: float, x: float, y: float) -> int:
    """Return 1 if (x, y) is left of the line from a to b, -1 if right of it, and 0 if on it."""
    left = (bx - ax) * (y - ay)
    right = (by - ay) * (x - ax)
    determinant = left - right
    if abs(determinant) > RELATIVE_ERROR * (abs(left) + abs(right)) + UNDERFLOW:
        return 1 if determinant > 0 else -1
    return exact_orientation(ax, ay, bx, by, x, y)


@kernel
def exact_orientation(ax: float, ay: float, bx: float, by: float, x: float, y: float) -> int:
    """As `orientation`, summing the determinant's six products in one long integer."""
    if ((ax == bx or y == ay) and (ay == by or x == ax)) or (x == bx and y == by):
        return 0
    limbs = stack_integers(_LIMBS)
    for limb in range(_LIMBS):
        limbs[limb] = 0
    for p, q in ((ax, by), (-ay, bx), (bx, y), (-by, x), (x, ay), (-y, ax)):
        p_place, p_limbs = _split(p)
        q_place, q_limbs = _split(q)
        for i in range(3):
            for j in range(3):
                limbs[p_place + q_place + i + j] += p_limbs[i] * q_limbs[j]
    carry = remainder = 0
    for limb in range(_LIMBS):
        carry += limbs[limb]
        remainder |= carry & _LIMB_MASK
        carry >>= _LIMB_BITS
    return -1 if carry < 0 else 1 if remainder else 0


@helper
def _split(value: float) -> tuple[int, tuple[int, int, int]]:
    """Return a place and three signed limbs from it up, which together are value * 2**1075."""
    bits = float_bits(value)
    exponent = (bits >> 52) & 0x7FF
    significand = (bits & ((1 << 52) - 1)) | ((1 << 52) if exponent else 0)
    place, shift = divmod(max(exponent, 1), _LIMB_BITS)
    low = (significand << shift) & _LIMB_MASK
    rest = significand >> (_LIMB_BITS - shift)
    sign = -1 if bits < 0 else 1
    return place, (sign * low, sign * (rest & _LIMB_MASK), sign * (rest >> _LIMB_BITS))
