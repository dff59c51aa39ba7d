"""The few machine operations that Numba has no Python spelling for."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I32, _I64, _F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_EIGHT = ir.VectorType(_F64, 8)


def _operation(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(definition))


def _load(context: Any, builder: Any, signature: Any, args: Any, width: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.int64)
    word = builder.load(builder.bitcast(builder.gep(start, [offset]), width.as_pointer()), align=1)
    return builder.select(args[2], builder.bswap(word), word)


@_operation
def load_uint32(typing: Any, data: Any, offset: Any, swap: Any) -> Any:
    """Read four unaligned bytes of a uint8 array, reversed if `swap`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(_load(context, builder, signature, args, _I32), _I64)

    return types.int64(data, offset, types.boolean), emit


@_operation
def load_float64(typing: Any, data: Any, offset: Any, swap: Any) -> Any:
    """Read eight unaligned bytes of a uint8 array, reversed if `swap`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(_load(context, builder, signature, args, _I64), ir.DoubleType())

    return types.float64(data, offset, types.boolean), emit


@_operation
def float_bits(typing: Any, value: Any) -> Any:
    """Return the IEEE 754 bits of a float64 as an int64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], _I64)

    return types.int64(types.float64), emit


@_operation
def trailing_zeros(typing: Any, value: Any) -> Any:
    """Count the low zero bits of an int64; 64 for zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), emit


def _extreme(name: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_F64, [_F64, _F64])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _operation(lambda typing, a, b: (types.float64(types.float64, types.float64), emit))


# Unlike `min` and `max`, these skip NaN, and so need no comparison to wait for.
lesser, greater = _extreme("llvm.minnum.f64"), _extreme("llvm.maxnum.f64")


@_operation
def stack_integers(typing: Any, count: Any) -> Any:
    """Return a pointer to a constant number of uninitialised int64s on the caller's stack."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, _I64, size=count.literal_value)

    return types.CPointer(types.int64)(count), emit


@_operation
def stack_floats(typing: Any, count: Any) -> Any:
    """Return a pointer to a constant number of uninitialised float64s on the caller's stack."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, _F64, size=count.literal_value)

    return types.CPointer(types.float64)(count), emit


@_operation
def call_geod_inverse(typing: Any, addresses: Any, places: Any) -> Any:
    """Return the metres that PROJ's `geod_inverse` gives between two (lat, lon, lat, lon).

    `addresses` are those of the function and of its ellipsoid.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function, ellipsoid = cgutils.unpack_tuple(builder, args[0])
        result, pointer = cgutils.alloca_once(builder, _F64), _F64.as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [_I64, *[_F64] * 4, *[pointer] * 3])
        arguments = [ellipsoid, *cgutils.unpack_tuple(builder, args[1]), result]
        builder.call(builder.inttoptr(function, kind.as_pointer()), arguments + [pointer(None)] * 2)
        return builder.load(result)

    return types.float64(types.UniTuple(types.int64, 2), types.UniTuple(types.float64, 4)), emit


@_operation
def prefetch(typing: Any, array: Any, row: Any) -> Any:
    """Start loading a row of an array into the cache. Any row number is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(signature.args[0])(context, builder, args[0])
        offset = builder.mul(args[1], builder.extract_value(view.strides, 0))
        address = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [offset])
        hint = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        read, keep, data = _I32(0), _I32(3), _I32(1)
        builder.call(function, [address, read, keep, data])
        return context.get_dummy_value()

    return types.none(array, types.int64), emit


@_operation
def boxes_meeting(typing: Any, groups: Any, group: Any, query: Any) -> Any:
    """Return a bit for each of the eight boxes in `groups[group]` that meets the query box.

    A group is four rows of eight doubles: xmin, ymin, xmax and ymax.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _group_rows(context, builder, signature, args, 4)
        met = ir.Constant(ir.VectorType(ir.IntType(1), 8), [1] * 8)
        for row, comparison in enumerate(("<=", "<=", ">=", ">=")):
            bounds = _eight_of(builder, builder.extract_value(args[2], row ^ 2))
            met = builder.and_(met, builder.fcmp_ordered(comparison, rows[row], bounds))
        return builder.zext(builder.bitcast(met, ir.IntType(8)), _I64)

    return types.int64(groups, types.int64, types.UniTuple(types.float64, 4)), emit


@_operation
def boxes_near(
    typing: Any, groups: Any, group: Any, query: Any, limit: Any, gaps: Any, at: Any
) -> Any:
    """Store from `gaps[at]` the squared gaps between a box in space and the eight of a group.

    Return a bit for each that is at most `limit`. A group is six rows: three lows, three highs.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, total = _group_rows(context, builder, signature, args, 6), _EIGHT(None)
        larger = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_EIGHT, [_EIGHT, _EIGHT]), "llvm.maxnum.v8f64"
        )
        bounds = [_eight_of(builder, side) for side in cgutils.unpack_tuple(builder, args[2])]
        for axis in range(3):
            below = builder.fsub(rows[axis], bounds[axis + 3])
            above = builder.fsub(bounds[axis], rows[axis + 3])
            gap = builder.call(larger, [builder.call(larger, [below, above]), _EIGHT(None)])
            total = builder.fadd(total, builder.fmul(gap, gap))
        place = builder.bitcast(builder.gep(args[4], [args[5]]), _EIGHT.as_pointer())
        builder.store(total, place, align=8)
        near = builder.fcmp_ordered("<=", total, _eight_of(builder, args[3]))
        return builder.zext(builder.bitcast(near, ir.IntType(8)), _I64)

    box = types.UniTuple(types.float64, 6)
    return types.int64(groups, types.int64, box, types.float64, gaps, types.int64), emit


def _group_rows(context: Any, builder: Any, signature: Any, args: Any, count: int) -> list[Any]:
    start = context.make_array(signature.args[0])(context, builder, args[0]).data
    group = builder.gep(start, [builder.mul(args[1], _I64(8 * count))])
    rows = builder.bitcast(group, _EIGHT.as_pointer())
    return [builder.load(builder.gep(rows, [_I32(row)]), align=8) for row in range(count)]


def _eight_of(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_EIGHT(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, 8)(None))
