"""The attributes that each opcode takes. They are those that XLA's parser accepts."""

import difflib
import functools
from collections.abc import Iterable

_EVERY_OP = """backend_config control-predecessors frontend_attributes metadata origin
    parameter_replication sharding statistics"""
_DOT = "lhs_batch_dims lhs_contracting_dims rhs_batch_dims rhs_contracting_dims operand_precision"
_CONVOLUTION = "batch_group_count dim_labels feature_group_count operand_precision window"
_GROUPS = "channel_id device_ids replica_groups"  # A mesh has a comma in it, and reads as two.
_BY_OPCODES = {
    """acos acosh asin asinh atanh cbrt cosh cosine erf exponential exponential-minus-one log
    log-plus-one logistic rsqrt sine sinh sqrt tan tanh""": "result_accuracy",
    "all-gather": f"{_GROUPS} constrain_layout dimensions use_global_device_ids",
    "all-reduce": f"{_GROUPS} constrain_layout mode to_apply use_global_device_ids",
    "all-to-all": f"{_GROUPS} constrain_layout dimensions",
    "async": "async_execution_thread calls output_to_operand_aliasing",
    "batch-norm-grad batch-norm-inference batch-norm-training": "epsilon feature_index",
    "broadcast concatenate get-dimension-size reverse set-dimension-size transpose": "dimensions",
    "call": "is_composite to_apply",
    "cholesky": "lower",
    "collective-broadcast": f"{_GROUPS} has_dynamic_root",
    "collective-permute": "channel_id slice_sizes source_target_pairs",
    "compare": "direction type",
    "conditional": "branch_computations false_computation true_computation",
    "convolution": f"{_CONVOLUTION} algorithm convolution_kind sparsity_config",
    "copy-start": "cross_program_prefetch_index",
    "custom-call": f"""{_CONVOLUTION} api_version called_computations custom_call_has_side_effect
        custom_call_target literal operand_layout_constraints output_to_operand_aliasing
        padding_type schedule to_apply""",
    "domain": "domain",
    "dot scaled-dot": f"{_DOT} algorithm",
    "dynamic-slice": "dynamic_slice_sizes",
    "fft": "fft_length fft_type",
    "fusion": "calls kind output_to_operand_aliasing",
    "gather": """collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims
        operand_batching_dims slice_sizes start_index_map start_indices_batching_dims""",
    "get-tuple-element": "index",
    "infeed": "infeed_config",
    "iota": "iota_dimension",
    "map reduce": "dimensions to_apply",
    "outfeed": "outfeed_config outfeed_shape",
    "pad": "padding",
    "ragged-all-to-all": f"{_GROUPS} dimensions",
    "ragged-dot": f"{_DOT} lhs_ragged_dims rhs_group_dims",
    "recv send": "channel_id is_host_transfer",
    "reduce-precision": "exponent_bits mantissa_bits",
    "reduce-scatter": f"{_GROUPS} constrain_layout dimensions mode to_apply use_global_device_ids",
    "reduce-window": "to_apply window",
    "reshape": "inferred_dimension",
    "rng": "distribution",
    "rng-bit-generator": "algorithm",
    "rng-get-and-update-state": "delta",
    "scan": "dimensions is_associative is_reverse num_carries tile_size to_apply",
    "scatter": """index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims
        scatter_dims_to_operand_dims scatter_indices_batching_dims to_apply unique_indices
        update_window_dims""",
    "select-and-scatter": "scatter select window",
    "slice": "slice",
    "sort": "dimensions is_stable to_apply",
    "topk": "is_stable k largest",
    "triangular-solve": "left_side lower transpose_a unit_diagonal",
    "while": "body condition",
}
_OWN = {opcode: keys for names, keys in _BY_OPCODES.items() for opcode in names.split()}
# A misspelt value would otherwise stand for the default.
_CHOICES = {
    ("compare", "type"): "FLOAT SIGNED TOTALORDER UNSIGNED",
    ("rng", "distribution"): "rng_normal rng_uniform",
    ("rng-bit-generator", "algorithm"): "rng_default rng_philox rng_three_fry",
    ("triangular-solve", "transpose_a"): "ADJOINT NO_TRANSPOSE TRANSPOSE",
}


@functools.cache
def _allowed(opcode: str) -> frozenset[str]:
    wrapped, _, stage = opcode.rpartition("-")
    own = _OWN.get(opcode, "")
    if stage in ("start", "update", "done"):
        own = f"{own} {_OWN['async']} {_OWN.get(wrapped, '')}"
    return frozenset(f"{_EVERY_OP} {own}".split())


def attribute_problem(opcode: str, attrs: Iterable[tuple[str, object]]) -> str | None:
    """What is wrong with the first attribute that this opcode does not take, if there is one."""
    allowed = _allowed(opcode)
    for key, value in attrs:
        if key not in allowed:
            close = difflib.get_close_matches(key[:40], sorted(allowed), 1, 0.75)
            hint = (
                f"did you mean '{close[0]}'?" if close else f"it takes {', '.join(sorted(allowed))}"
            )
            return f"{opcode} has no attribute '{key}'; {hint}"
        if (choices := _CHOICES.get((opcode, key))) and value not in choices.split():
            return f"{key} must be one of {choices.replace(' ', ', ')}"
    return None
