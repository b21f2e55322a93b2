"""Turns `f(x...)` into `(x..., dx...) -> (f, df)`: the forward-mode derivative."""

from hlokit.autodiff.forward import Differentiator
from hlokit.autodiff.tangents import Tangent, from_list, varies
from hlokit.ir import Builder, HloError, Instruction, Module, Shape
from hlokit.ir.expressions import Expr, pack
from hlokit.passes.cleanup import dce
from hlokit.passes.entry.signature import find_parameter, forget_positions
from hlokit.passes.flags import Flags

# In a module's frontend attributes: the JAX program had no rule of differentiation that HLO lacks.
KEEPS_DERIVATIVE = 'hlokit.keeps_derivative="true"'


def run(module: Module, flags: Flags) -> bool:
    if _may_have_lost_rules(module) and not flags.jvp_as_written:
        raise HloError(
            f"jvp: {module.name} comes from JAX, and HLO does not keep `custom_jvp` (in relu, "
            "softplus, sigmoid...) or `stop_gradient`, so its derivative could differ from JAX's. "
            "Differentiate before exporting, with hlokit.jit(lambda x, dx: jax.jvp(f, x, dx)); or "
            "pass --flag jvp_as_written for the derivative of the HLO as it stands"
        )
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


def _may_have_lost_rules(module: Module) -> bool:
    """Whether JAX made the module, and `hlokit.jit` has not vouched for its derivative."""
    if KEEPS_DERIVATIVE in module.attrs.get("frontend_attributes", ""):
        return False
    return module.name.startswith(("jit_", "pjit_", "pmap_")) or any(
        'op_name="jit(' in i.attrs.get("metadata", "") for i in module.instructions()
    )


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
