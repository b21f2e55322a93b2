"""Replaces parameters that are bound to asset files with constants."""

import re
from pathlib import Path

from hlokit.ir import Builder, HloError, Instruction, Module
from hlokit.passes.entry.assets import read_asset
from hlokit.passes.entry.signature import find_parameter, forget_positions
from hlokit.passes.flags import Flags

_BINDING = re.compile(r'[{,]\s*asset="([^"\\]*)"')


def run(module: Module, flags: Flags) -> bool:
    entry = module.entry
    paths: dict[Instruction, Path] = {}
    for binding in flags.asset:
        name, equals, path = binding.partition("=")
        if not equals or not path:
            raise HloError(f"asset: write PARAMETER=FILE, not {binding!r}")
        paths[find_parameter(entry, name.strip(), "asset")] = Path(path.strip())
    for parameter in entry.parameters:
        if parameter not in paths and (own := _own_asset(parameter)):
            paths[parameter] = own
    # Everything is read first, so that an error leaves the module as it was.
    values = {parameter: read_asset(path, parameter) for parameter, path in paths.items()}

    builder = Builder(entry)
    for parameter, arrays in values.items():
        constants = [builder.constant(array) for array in arrays]
        for constant, shape in zip(constants, parameter.shape.leaves(), strict=True):
            constant.shape, constant.name = shape, parameter.name
        frozen = builder.tuple(*constants) if parameter.shape.is_tuple else constants[0]
        if "sharding" in parameter.attrs:
            frozen.attrs["sharding"] = parameter.attrs["sharding"]
        parameter.replace_all_uses_with(frozen)
        entry.remove(parameter)
    for number, parameter in enumerate(entry.parameters):
        parameter.parameter_number = number
    if values:
        forget_positions(module)
    return bool(values)


def _own_asset(parameter: Instruction) -> Path | None:
    """The module may come from anyone, so the files that it names must lie in its own folder."""
    found = _BINDING.search(parameter.attrs.get("frontend_attributes", ""))
    if found is None:
        return None
    folder = Path(parameter.location.path if parameter.location else "").parent
    if "\0" in found[1] or not (folder / found[1]).resolve().is_relative_to(folder.resolve()):
        raise parameter.error(
            f"the asset {found[1]!r} lies outside the module's folder; "
            f"to use it, pass --flag asset={parameter.name}=FILE"
        )
    return folder / found[1]
