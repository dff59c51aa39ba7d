"""A Numba pipeline in which a computed subscript never counts from the end of an array.

Numba tests each signed subscript for being negative, which takes a fifth of a search's time. It
leaves the test out for unsigned ones, so this pass declares them unsigned once types are known.
"""

from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NopythonRewrites


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedSubscripts(FunctionPass):  # type: ignore[misc]
    _name = "sparkgeo_unsigned_subscripts"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for access in _accesses(state.func_ir):
            signature = state.calltypes[access]
            array, subscript, *value = signature.args
            if isinstance(array, types.Array) and (unsigned := _unsigned(subscript)) is not None:
                del state.calltypes[access]
                state.calltypes[access] = signature.replace(args=(array, unsigned, *value))
        return True


def _accesses(function: Any) -> Iterator[Any]:
    """Yield the reads and writes whose subscript is not a constant."""
    for block in function.blocks.values():
        yield from block.find_exprs("getitem")
        yield from block.find_insts(ir.SetItem)


def _unsigned(subscript: Any) -> Any:
    if isinstance(subscript, types.Integer):
        return types.uint64
    if isinstance(subscript, types.BaseTuple) and all(map(_unsigned, subscript)):
        return types.UniTuple(types.uint64, len(subscript))
    return None


class ForwardSubscripts(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UnsignedSubscripts, NopythonRewrites)
        passes.finalize()
        return [passes]
