"""A module, checked and compiled for a back end, as a function of arrays."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hlokit import expansions, passes
from hlokit.backends.cpu import executable as cpu
from hlokit.backends.dlpack import is_on_device
from hlokit.backends.profile import Profile
from hlokit.interpreter import evaluator
from hlokit.ir import Array, HloError, Module, Shape, parse_module, read_module, verify
from hlokit.passes.lowering.expand_async import is_asynchronous
from hlokit.runtime.limits import check_sizes

# Takes a value for each parameter and gives the root's. A tuple shape has a tuple as its value.
Executable = Callable[..., Any]
# Takes a verified module, the pipeline's flags (None: do not optimise) and a profile to fill.
Backend = Callable[[Module, passes.Flags | None, Profile | None], Executable]


def _cpu(module: Module, flags: passes.Flags | None, profile: Profile | None) -> Executable:
    evaluator.check_supported(module)
    check_sizes(module)
    return cpu.compile_module(module if flags is None else passes.optimize(module, flags), profile)


def _gpu(module: Module, flags: passes.Flags | None, profile: Profile | None) -> Executable:
    from hlokit.backends import gpu  # Jinja2 and the code generator take a while to load.

    compiled = gpu.compile_module(module, None, flags, optimize=flags is not None).profiled(profile)
    parameters = Shape.tuple_of(parameter.shape for parameter in module.entry.parameters)
    root = module.entry.root.shape
    return lambda *arguments: unflatten(root, iter(compiled(*flatten(parameters, arguments))))


BACKENDS: dict[str, Backend] = {"cpu": _cpu, "gpu": _gpu}


def array_shapes(shapes: Iterable[Shape]) -> list[Shape]:
    """The arrays within `shapes`, in order. Tokens carry no data and are left out."""
    return [leaf for shape in shapes for leaf in shape.leaves() if leaf.is_array]


def unflatten(shape: Shape, arrays: Iterator[Any]) -> Any:
    if shape.is_tuple:
        return tuple(unflatten(element, arrays) for element in shape.elements)
    return next(arrays) if shape.is_array else np.zeros(0, bool)


def flatten(shape: Shape, value: Any) -> Iterator[Any]:
    if shape.is_tuple:
        for element, part in zip(shape.elements, value, strict=True):
            yield from flatten(element, part)
    elif shape.is_array:
        yield value


def check_argument(
    name: str,
    dtype: np.dtype[Any],
    dims: Sequence[int],
    shape: Shape,
    leading: Sequence[tuple[int, ...]] = (),
) -> None:
    """With one of `leading` before its dimensions, it holds an array for each device."""
    stacked = [axes + shape.dims for axes in leading]
    if dtype != shape.numpy_dtype or tuple(dims) not in (shape.dims, *stacked):
        raise HloError(
            f"{name} is {dtype} with the shape {tuple(dims)}, but the module takes "
            f"{shape.text(layout=False)} there: {shape.numpy_dtype} with the shape {shape.dims}"
            + (f", or {stacked[0]} to give each replica or device its own" if stacked else "")
        )


def host_argument(number: int, value: Any, shape: Shape) -> Array:
    """A Python number or list has no type of its own, and takes that of `shape`."""
    try:
        return np.asarray(value, None if hasattr(value, "dtype") else shape.numpy_dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise HloError(f"argument {number} is not a {shape.dtype} array: {error}") from None


def _argument(number: int, value: Any, shape: Shape) -> Any:
    if is_on_device(value) and not hasattr(value, "dtype"):  # Only DLPack can tell its type.
        return value
    if not hasattr(value, "dtype"):
        value = host_argument(number, value, shape)
    # Another library's array is for the back end to import.
    if isinstance(value.dtype, np.dtype):
        check_argument(f"argument {number}", value.dtype, value.shape, shape)
    return value


def _owned(results: Iterable[Any]) -> list[Array]:
    """Results that share no memory with each other, nor with read-only arguments and constants."""
    owned, owners = [], set()
    for value in results:
        if isinstance(value, np.ndarray | np.generic):
            value = np.require(value, requirements=["C_CONTIGUOUS", "WRITEABLE"])
            if id(value if value.base is None else value.base) in owners:
                value = value.copy()
            owners.add(id(value if value.base is None else value.base))
        owned.append(value)
    return owned


class Program:
    """Call it with the parameters' arrays, tuples flattened; it returns a list of the results."""

    def __init__(self, module: Module, executable: Executable, profile: Profile | None) -> None:
        self._parameters = [parameter.shape for parameter in module.entry.parameters]
        self._root = module.entry.root.shape
        self._executable = executable
        self.parameter_shapes = array_shapes(self._parameters)
        self.result_shapes = array_shapes([self._root])
        self.profile = profile

    def __call__(self, *arrays: Any) -> list[Array]:
        shapes = self.parameter_shapes
        if len(arrays) != len(shapes):
            raise HloError(f"the module takes {len(shapes)} arrays, not {len(arrays)}")
        checked = map(_argument, range(len(shapes)), arrays, shapes)
        arguments = [unflatten(shape, checked) for shape in self._parameters]
        try:
            return _owned(flatten(self._root, self._executable(*arguments)))
        except MemoryError as error:
            raise HloError(f"out of memory; use smaller shapes. {error}") from None


def verified(source: Module | str | os.PathLike[str]) -> Module:
    if isinstance(source, Module):
        module = source
    elif isinstance(source, str) and "{" in source:
        module = parse_module(source)
    else:
        module = read_module(source)
    verify(module)
    return module


def load(
    source: Module | str | os.PathLike[str],
    *,
    backend: str = "cpu",
    optimize: bool = True,
    flags: Sequence[str] = (),
    profile: bool = False,
) -> Program:
    """Compiles a module, HLO text, or the file at a path. Text is what has a brace in it."""
    module = verified(source)
    return compile_verified(
        module, backend=backend, optimize=optimize, flags=flags, profile=profile
    )


def compile_verified(
    module: Module,
    *,
    backend: str = "cpu",
    optimize: bool = True,
    flags: Sequence[str] = (),
    profile: bool = False,
) -> Program:
    if backend not in BACKENDS:
        raise HloError(f"unknown back end {backend!r}; choose from {', '.join(BACKENDS)}")
    times, parsed = Profile() if profile else None, passes.Flags.parse(flags)
    executable = BACKENDS[backend](expanded(module), parsed if optimize else None, times)
    return Program(module, executable, times)


def interpret(module: Module) -> Program:
    """A verified module on the interpreter: no pass, and none of a back end's short cuts."""
    module = expanded(module)
    evaluator.check_supported(module)
    check_sizes(module)
    return Program(module, evaluator.Executable(module), None)


def expanded(module: Module, *, asynchronous: bool = True) -> Module:
    """The module without the ops that no back end has a kernel for; a copy, if it had any."""
    instructions = list(module.instructions())
    names = ["expand"] * any(i.opcode in expansions.OPCODES for i in instructions)
    names += ["expand-async"] * (asynchronous and any(map(is_asynchronous, instructions)))
    if names:
        module = module.clone()
        passes.run_passes(module, names[::-1])
        verify(module)
    return module
