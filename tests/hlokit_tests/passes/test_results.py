"""No pass changes a result, a layout that can be seen, or the module's validity."""

import numpy as np
import pytest

from hlokit.interpreter.evaluator import evaluate
from hlokit.ir import parse_module, print_module, verify
from hlokit.judge import inputs
from hlokit.judge.compare import compare
from hlokit.judge.opponents import Opponent
from hlokit.passes import Flags, optimize, run_passes
from hlokit.passes.fusion.kinds import fusion_kind
from hlokit.runtime.program import load
from tests.hlokit_tests.passes.graphs import random_module

SEEDS = range(80)
V2 = Flags(gemm_fusion_v2=True)
# name: (the passes before it, the pass, its flags, the steps that give it work)
CASES = {
    "inline": ([], "inline", Flags(), ["call"]),
    "simplify": ([], "simplify", Flags(), ["reshape", "broadcast", "transpose"]),
    "fold-constants": ([], "fold-constants", Flags(), ["constant"]),
    "cse": ([], "cse", Flags(), ["repeat", "constant"]),
    "dce": ([], "dce", Flags(), []),
    "dedup": ([], "dedup", Flags(), ["call", "reduce"]),
    "mark": (["loop-fusion"], "dedup", Flags(mark_fusion_duplications=True), ["call"] * 4),
    "scan-rewrite": ([], "scan-rewrite", Flags(), ["cumulate"]),
    "fp8-canonicalize": ([], "fp8-canonicalize", Flags(), ["dot"] * 4),
    "conv-fusion": ([], "conv-fusion", Flags(), ["convolve"]),
    "gemm-fusion": ([], "gemm-fusion", Flags(), ["dot"]),
    "gemm-fusion-v2": ([], "gemm-fusion", V2, ["dot"]),
    "hoist-bitcasts": (["gemm-fusion"], "hoist-bitcasts", Flags(), ["dot"] * 2),
    "reduction-fusion": ([], "reduction-fusion", Flags(), ["normalize", "normalize", "reduce"]),
    "loop-fusion": ([], "loop-fusion", Flags(), ["binary", "move"]),
    "default": ([], "default", Flags(), []),
    "default-v2": ([], "default", V2, ["dot"]),
}
# These reorder a sum, or let NumPy do so by changing an array's strides.
_EXACT = set(CASES) - {"scan-rewrite", "fp8-canonicalize", "default", "default-v2"}


def check(case, seed):
    """Returns whether the pass found anything to do."""
    before, name, flags, favoured = CASES[case]
    module, arguments = random_module(seed, favoured)
    expected = evaluate(module, arguments)
    layouts = [output.shape for output in module.entry.root.operands]
    run_passes(module, before, flags)
    text = print_module(module)
    changed = run_passes(module, [name], flags)
    assert changed == (print_module(module) != text), f"seed {seed}"
    module = parse_module(print_module(module))
    verify(module)
    assert [output.shape for output in module.entry.root.operands] == layouts, f"seed {seed}"
    for fusion in (i for i in module.instructions() if i.opcode == "fusion"):
        assert fusion_kind(fusion) != "other", f"seed {seed}"
        if flags.gemm_fusion_v2 and fusion_kind(fusion) == "gemm":
            assert not {"bitcast", "reshape"} & {i.opcode for i in fusion.callee}, f"seed {seed}"
    for got, wanted in zip(evaluate(module, arguments), expected, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-4, err_msg=f"seed {seed}", strict=True)
        if case in _EXACT:
            zeros = wanted == 0
            assert (np.signbit(got) == np.signbit(wanted))[zeros].all(), f"seed {seed}"
    return changed


@pytest.mark.parametrize("case", CASES)
def test_results_do_not_change(case):
    assert sum(check(case, seed) for seed in SEEDS) >= 5


@pytest.mark.parametrize("case", CASES)
def test_awkward_values_give_what_no_passes_give(case):
    before, name, flags, favoured = CASES[case]
    favoured = {"scan-rewrite": ["cumulate_integers"], "fp8-canonicalize": ["scaled_product"]}.get(
        case, favoured
    )
    for seed in range(100, 108 if case in _EXACT else 125):
        module = random_module(seed, favoured)[0]
        changed = module.clone()
        run_passes(changed, [*before, name], flags)
        opponent = Opponent(name, lambda _, changed=changed: load(changed, optimize=False))
        verdict = compare(module, opponent, inputs.trials(module, seed, len(inputs.KINDS)))
        assert verdict.outcome == "equal", f"seed {seed}: {verdict}"


def test_optimizing_twice_gives_the_same_results_and_leaves_the_original():
    for seed in range(40):
        module, arguments = random_module(seed)
        text = print_module(module)
        twice = optimize(optimize(module))
        assert print_module(module) == text
        for got, wanted in zip(
            evaluate(twice, arguments), evaluate(module, arguments), strict=True
        ):
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-4, err_msg=f"seed {seed}")
