"""Runs JAX functions through hlokit. JAX only traces and lowers them."""

import functools
import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlokit import devices
from hlokit.backends.dlpack import is_on_device
from hlokit.devices.program import needs_devices
from hlokit.ir import HloError, Module, parse_module
from hlokit.passes.entry.jvp import KEEPS_DERIVATIVE
from hlokit.runtime.program import array_shapes, load

_MAX_CACHED_PROGRAMS = 128
# JAX lowers each of these to HLO that has the same derivative, at ties and kinks too.
_PLAIN_PRIMITIVES = frozenset(
    """abs add add_any and atan2 broadcast_in_dim cbrt ceil clamp concatenate cond
    conv_general_dilated convert_element_type copy cos cumsum div dot_general dynamic_slice
    dynamic_update_slice eq erf exp expm1 floor gather ge gt integer_pow iota jit le log log1p lt
    max min mul ne neg not or pad pow reduce_max reduce_min reduce_sum reshape rev round rsqrt scan
    scatter-add select_n sign sin slice split sqrt square squeeze sub tan tanh transpose
    while""".split()
)

_Program = Callable[..., list[Any]]


def _import_jax() -> Any:
    try:
        import jax
    except ImportError:
        raise HloError("hlokit.jit needs JAX to trace the function: pip install jax") from None
    return jax


def _hlo_text(traced: Any) -> str:
    # Whatever device JAX would pick, only the CPU's lowering keeps to portable ops.
    lowered = traced.lower(lowering_platforms=("cpu",))
    return str(lowered.compiler_ir("hlo").as_hlo_text(print_large_constants=True))


def _keeps_derivative(jaxpr: Any) -> bool:
    """Whether differentiating the HLO of this jaxpr gives what differentiating it in JAX does."""
    for equation in jaxpr.eqns:
        values = [x for p in equation.params.values() for x in (p if isinstance(p, tuple) else [p])]
        inner = [value for value in values if hasattr(value, "eqns")]
        if equation.primitive.name not in _PLAIN_PRIMITIVES or not all(
            map(_keeps_derivative, inner)
        ):
            return False
    return True


def _is_key(jax: Any, value: Any) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def _argument(jax: Any, value: Any, traced: Any) -> Any:
    """The array that JAX would pass: a key as its bits, and 64-bit types narrowed if JAX does."""
    if isinstance(value, jax.core.Tracer):
        raise HloError("JAX cannot trace into hlokit.jit; apply it last: hlokit.jit(jax.grad(f))")
    if _is_key(jax, traced):
        return jax.random.key_data(value)
    if not hasattr(value, "dtype"):
        return np.asarray(value, traced.dtype)
    return value if value.dtype == traced.dtype else value.astype(traced.dtype)


def _map_foreign(jax: Any, change: Callable[[Any], Any], args: Any, kwargs: Any) -> Any:
    """Changes the arrays that another library, such as CuPy or PyTorch, holds on a GPU."""

    def is_foreign(value: Any) -> bool:
        return not isinstance(value, jax.Array | np.ndarray) and is_on_device(value)

    def changed(tree: Any) -> Any:
        if not any(map(is_foreign, jax.tree.leaves(tree))):
            return tree
        return jax.tree.map(lambda x: change(x) if is_foreign(x) else x, tree)

    return tuple(map(changed, args)), {name: changed(tree) for name, tree in kwargs.items()}


def _imported(jax: Any, args: Any, kwargs: Any) -> Any:
    from hlokit.backends.gpu.device import to_cupy

    return _map_foreign(jax, to_cupy, args, kwargs)


def _static(
    function: Callable[..., Any], numbers: int | Sequence[int], names: str | Sequence[str]
) -> tuple[set[int], set[str]]:
    """A static argument is so whether it is passed by position or by name."""
    all_numbers = {numbers} if isinstance(numbers, int) else set(numbers)
    all_names = {names} if isinstance(names, str) else set(names)
    if all_numbers or all_names:
        for number, p in enumerate(inspect.signature(function).parameters.values()):
            if p.kind is p.POSITIONAL_OR_KEYWORD and (number in all_numbers or p.name in all_names):
                all_numbers.add(number)
                all_names.add(p.name)
    return all_numbers, all_names


def _load(module: Module, options: dict[str, Any]) -> _Program:
    """`shard_map` and `pmap` give a module for several devices, which takes whole arrays too."""
    if not needs_devices(module):
        return load(module, **options)
    program = devices.load(module, **options)
    if program.topology.replicas * program.topology.partitions > 1:
        return program
    shapes = array_shapes([module.entry.root.shape])  # One device's results have an axis for it.
    return lambda *arrays: [
        x.reshape(s.dims) for x, s in zip(program(*arrays), shapes, strict=True)
    ]


class Jitted:
    """What `jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: tuple[set[int], set[str]],
        options: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._jax = _import_jax()
        self._numbers, self._names = static
        self._traceable = self._jax.jit(
            function,
            keep_unused=True,
            static_argnums=sorted(self._numbers),
            static_argnames=sorted(self._names),
        )
        self._options = options
        self._programs: OrderedDict[Any, _Program] = OrderedDict()
        self._lock = threading.Lock()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def hlo(self, /, *args: Any, **kwargs: Any) -> str:
        """The HLO text that JAX exports for these arguments."""
        traced = self._trace(args, kwargs)
        header, newline, rest = _hlo_text(traced).partition("\n")
        if "frontend_attributes" not in header and _keeps_derivative(traced.jaxpr):
            header += f", frontend_attributes={{{KEEPS_DERIVATIVE}}}"
        return header + newline + rest

    def _trace(self, args: Any, kwargs: Any) -> Any:
        if self._options["backend"] == "gpu":
            spec = self._jax.ShapeDtypeStruct
            args, kwargs = _map_foreign(self._jax, lambda x: spec(x.shape, x.dtype), args, kwargs)
        return self._traceable.trace(*args, **kwargs)

    def _program(self, traced: Any) -> _Program:
        # JAX caches its traces, so the jaxpr stands for the types, static values and settings.
        with self._lock:
            if traced.jaxpr not in self._programs:
                module = parse_module(_hlo_text(traced), f"<{traced.fun_name}>")
                self._programs[traced.jaxpr] = _load(module, self._options)
                if len(self._programs) > _MAX_CACHED_PROGRAMS:
                    self._programs.popitem(last=False)
            self._programs.move_to_end(traced.jaxpr)
            return self._programs[traced.jaxpr]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        jax = self._jax
        if self._options["backend"] == "gpu":
            args, kwargs = _imported(jax, args, kwargs)
        traced = self._trace(args, kwargs)
        positional = [x for i, x in enumerate(args) if not {i, i - len(args)} & self._numbers]
        named = {name: x for name, x in kwargs.items() if name not in self._names}
        pairs = zip(jax.tree.leaves((positional, named)), traced.jaxpr.in_avals, strict=False)
        arrays = [_argument(jax, value, aval) for value, aval in pairs]
        results = self._program(traced)(*arrays)
        for number, aval in enumerate(traced.jaxpr.out_avals):
            if _is_key(jax, aval):
                bits = jax.numpy.asarray(results[number])
                results[number] = jax.random.wrap_key_data(bits, dtype=aval.dtype)
        return traced.out_tree.unflatten(results)


def jit(
    function: Callable[..., Any] | None = None,
    *,
    backend: str = "cpu",
    optimize: bool = True,
    flags: Sequence[str] = (),
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Any:
    """Like `jax.jit`, but hlokit compiles and runs the function. Without one, a decorator."""

    def wrap(target: Callable[..., Any]) -> Jitted:
        options = {"backend": backend, "optimize": optimize, "flags": flags}
        return Jitted(target, _static(target, static_argnums, static_argnames), options)

    return wrap if function is None else wrap(function)
