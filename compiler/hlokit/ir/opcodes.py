"""XLA's opcodes, and the classes of them that passes and back ends ask about."""

UNARY = frozenset(
    """abs acos acosh asin asinh atanh cbrt ceil cosine cosh count-leading-zeros erf exponential
    exponential-minus-one floor imag is-finite log log-plus-one logistic negate not popcnt real
    round-nearest-afz round-nearest-even rsqrt sign sine sinh sqrt tan tanh""".split()
)
BINARY = frozenset(
    """add and atan2 compare complex divide maximum minimum mulhi multiply or power remainder
    shift-left shift-right-arithmetic shift-right-logical subtract xor""".split()
)
# `bitcast-convert` is left out: between types of different widths it changes the dimensions.
# The bounds of `clamp` and the predicate of `select` may be scalars.
ELEMENTWISE = UNARY | BINARY | {"clamp", "convert", "copy", "reduce-precision", "select"}
# These yield their first operand. All but `copy` exist to keep an optimiser from seeing that.
PASS_THROUGH = frozenset(["add-dependency", "copy", "domain", "opt-barrier"])
BARRIERS = PASS_THROUGH - {"copy"}
COMMUTATIVE = frozenset("add and maximum minimum mulhi multiply or xor".split())
COLLECTIVES = frozenset(
    """all-gather all-gather-done all-gather-start all-reduce all-reduce-done all-reduce-start
    all-to-all collective-broadcast collective-permute collective-permute-done
    collective-permute-start ragged-all-to-all reduce-scatter""".split()
)
SIDE_EFFECTS = frozenset(
    "infeed outfeed recv recv-done rng rng-get-and-update-state send send-done".split()
)

_BY_ARITY = {
    0: "constant iota parameter partition-id replica-id rng-get-and-update-state",
    1: """all-gather-done all-reduce-done async-done bitcast bitcast-convert broadcast cholesky
        collective-permute-done convert copy copy-done copy-start domain fft get-dimension-size
        get-tuple-element infeed opt-barrier recv recv-done reduce-precision reshape reverse
        rng-bit-generator send-done slice topk transpose while""",
    2: """add-dependency convolution dot gather outfeed pad send set-dimension-size
        stochastic-convert triangular-solve""",
    3: "batch-norm-training clamp ragged-dot select select-and-scatter",
    4: "scaled-dot",
    5: "batch-norm-grad batch-norm-inference",
    None: """after-all async-start async-update call concatenate conditional custom-call
        dynamic-reshape dynamic-slice dynamic-update-slice fusion map reduce reduce-window rng
        scan scatter sort tuple""",
}
# The number of operands of each opcode; None where it varies.
ARITY: dict[str, int | None] = {
    **dict.fromkeys(COLLECTIVES),
    **dict.fromkeys(UNARY, 1),
    **dict.fromkeys(BINARY, 2),
    **{opcode: arity for arity, names in _BY_ARITY.items() for opcode in names.split()},
}


def is_known(opcode: str) -> bool:
    """Whether XLA has this opcode. `X-start`, `X-update` and `X-done` wrap any X."""
    base, _, suffix = opcode.rpartition("-")
    return opcode in ARITY or (suffix in ("start", "update", "done") and base in ARITY)
