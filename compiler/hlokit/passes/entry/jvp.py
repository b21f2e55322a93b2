"""Turns `f(x...)` into `(x..., dx...) -> (f, df)`: the forward-mode derivative."""

from hlokit.autodiff.forward import Differentiator
from hlokit.autodiff.tangents import Tangent, from_list, varies
from hlokit.ir import Builder, HloError, Instruction, Module, Shape
from hlokit.ir.expressions import Expr, pack
from hlokit.passes.cleanup import dce
from hlokit.passes.entry.signature import find_parameter, forget_positions
from hlokit.passes.flags import Flags


def run(module: Module, flags: Flags) -> bool:
    entry = module.entry
    named = [find_parameter(entry, name, "jvp_wrt") for name in flags.jvp_wrt]
    chosen = [p for p in entry.parameters if (p in named if named else _can_vary(p))]
    for parameter in chosen:
        if not _can_vary(parameter):
            raise parameter.error("has no derivative, for it holds no floating-point values")
    if not chosen:
        raise HloError(f"jvp: {entry.name} has no floating-point parameter")

    builder = Builder(entry.name)
    arguments = [Expr(builder, builder.computation.add(p.clone())) for p in entry.parameters]
    tangents = [_new_tangent(builder, p) if p in chosen else None for p in entry.parameters]
    result, tangent = Differentiator().apply(builder, entry, arguments, tangents)
    module.entry = builder.build(pack([result, _written(builder, tangent, result.shape)]).node)
    module.entry.attrs = entry.attrs
    forget_positions(module)
    dce.run(module, flags)
    return True


def _can_vary(parameter: Instruction) -> bool:
    return any(map(varies, parameter.shape.leaves()))


def _new_tangent(builder: Builder, primal: Instruction) -> Tangent:
    def arrays(value: Expr) -> list[Expr]:
        if not value.shape.is_tuple:
            return [value] if varies(value.shape) else []
        return [leaf for i in range(len(value.shape.elements)) for leaf in arrays(value[i])]

    parameter = builder.parameter(primal.shape, f"d_{primal.name}")
    if "sharding" in primal.attrs:
        parameter.attrs["sharding"] = primal.attrs["sharding"]
    mask = tuple(map(varies, primal.shape.leaves()))
    return from_list(arrays(Expr(builder, parameter)), primal.shape, mask)


def _written(builder: Builder, tangent: Tangent, shape: Shape) -> Expr:
    """The tangent as a value of the result's shape, with zeros where it has none."""
    if isinstance(tangent, Expr):
        return tangent
    if shape.is_tuple:
        parts = zip(tangent or [None] * len(shape.elements), shape.elements, strict=True)
        return Expr(builder, builder.tuple(*(_written(builder, *part).node for part in parts)))
    return Expr(builder, builder.full(shape, 0) if shape.is_array else builder.op("after-all"))
