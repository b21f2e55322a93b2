"""Arguments and results as `.npz` files."""

import os
import stat
import zipfile
import zlib
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from hlokit.backends.files import write_atomically
from hlokit.interpreter import numerics
from hlokit.ir import Array, HloError, Shape, dtypes
from hlokit.runtime.program import check_argument

_Leading = Sequence[tuple[int, ...]]

_MAKE_ONE = "write it with numpy.savez(path, *arrays)"
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, TypeError, ValueError)


def _stored_type(name: str) -> np.dtype[Any]:
    """The `.npy` format cannot name bf16, fp8 or a narrow integer, so a wider type holds them."""
    dtype = dtypes.to_numpy(name)
    return dtype if dtype.isbuiltin == 1 else dtypes.to_numpy(numerics.working_type(name))


def _read_array(file: IO[bytes], name: str, shape: Shape, leading: _Leading) -> Array:
    # The header is checked first, so that a wrong one cannot make us allocate or unpickle.
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    dims, _, stored = read_header(file)
    wanted, native = shape.numpy_dtype, stored.newbyteorder("=")
    raw = wanted.isbuiltin != 1 and stored == np.dtype(f"V{wanted.itemsize}")
    dtype = wanted if raw or native == _stored_type(shape.dtype) else native
    check_argument(name, dtype, dims, shape, leading)
    file.seek(0)
    array: Array = npy.read_array(file, allow_pickle=False)
    with np.errstate(all="ignore"):
        return array.view(wanted) if raw else array.astype(wanted, copy=False)


def read_arrays(path: str, shapes: Sequence[Shape], leading: _Leading = ()) -> list[Array]:
    """`arr_0`, `arr_1` and so on, which must have these shapes, after any of `leading`."""
    names = [f"arr_{number}" for number in range(len(shapes))]
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise HloError(f"cannot read {path}: not a regular file")
        with zipfile.ZipFile(path) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            missing = [name for name in names if name not in members]
            if missing or f"arr_{len(names)}" in members:
                problem = f"has no {missing[0]}" if missing else f"also has arr_{len(names)}"
                takes = f"{len(names)} array{'s' * (len(names) != 1)}"
                raise HloError(f"the module takes {takes}, but {path} {problem}; {_MAKE_ONE}")
            arrays = []
            for name, shape in zip(names, shapes, strict=True):
                with archive.open(members[name]) as file:
                    arrays.append(_read_array(file, f"{path}: {name}", shape, leading))
            return arrays
    except OSError as error:
        raise HloError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGED as error:
        raise HloError(f"{path} is not a valid .npz file ({error}); {_MAKE_ONE}") from None


def write_arrays(path: str, arrays: Sequence[Array]) -> None:
    stored = [x.astype(_stored_type(dtypes.from_numpy(x.dtype)), copy=False) for x in arrays]
    write_atomically(path, lambda file: np.savez(file, *stored))
