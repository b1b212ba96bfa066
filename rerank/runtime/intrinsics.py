"""Operations for kernels that Numba has no name for."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def copy_bytes(_: Any, source: Any, start: Any, target: Any, place: Any, count: Any) -> Any:
    """`target[place:][:count] = source[start:][:count]` by `memcpy`, which beats a loop."""
    if not all(array.dtype == types.uint8 and array.layout == "C" for array in (source, target)):
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        given, room = (
            builder.gep(context.make_array(kind)(context, builder, array).data, [index])
            for kind, array, index in ((source, *values[:2]), (target, *values[2:4]))
        )
        cgutils.raw_memcpy(builder, room, given, values[4], 1)

    return types.void(source, types.intp, target, types.intp, types.intp), generate
