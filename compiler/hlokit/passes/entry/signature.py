"""What a pass must do when it changes the entry's parameters or results."""

from hlokit.ir import Computation, HloError, Instruction, Module

# These name parameters and results by position. The printer redoes `entry_computation_layout`.
_POSITIONAL = (
    "allow_spmd_sharding_propagation_to_output",
    "allow_spmd_sharding_propagation_to_parameters",
    "buffer_donor",
    "input_output_alias",
)


def forget_positions(module: Module) -> None:
    for name in _POSITIONAL:
        module.attrs.pop(name, None)


def find_parameter(entry: Computation, name: str, flag: str) -> Instruction:
    """A parameter by its number or its name, as the user gave it in `flag`."""
    for parameter in entry.parameters:
        if name.removeprefix("%") in (str(parameter.parameter_number), parameter.name):
            return parameter
    known = ", ".join(f"{p.name} ({p.parameter_number})" for p in entry.parameters[:20]) or "none"
    raise HloError(f"{flag}: there is no parameter {name!r}. The parameters are {known}.")
