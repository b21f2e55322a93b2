"""Seeded random modules that are rich in what the passes look for."""

import math
import random

import numpy as np

from hlokit.ir import Builder, ConvDims, Module, Shape, WindowDim, binary_computation, verify

_SHAPES = [(), (6,), (4, 6), (2, 3, 4), (2, 1, 6), (1, 4), (2, 3, 2, 4), (3, 3), (0, 2)]
_MAX_SIZE = 600
_SPECIAL = [0.0, -0.0, 1.0, 1.0, 2.0, -3.0, math.inf, -math.inf]


class _Graph:
    """Each step takes an f32 value and gives another."""

    def __init__(self, rng, name, depth=0):
        self.rng, self.b, self.values, self.depth = rng, Builder(name), [], depth
        self.closed = depth > 0  # A callee takes no more parameters than its caller gives.

    def like(self, dims):
        """An old value or a new one, of these dimensions."""
        rng, b = self.rng, self.b
        old = [v for v in self.values[-8:] if v.shape.dims == dims]
        roll = rng.random()
        if old and roll < 0.45:
            return rng.choice(old)
        if roll < 0.6 or self.closed:
            return b.full(Shape("f32", dims), rng.choice(_SPECIAL[: rng.choice([6, 6, 6, 8])]))
        if roll < 0.85:
            kept = [d for d in range(len(dims)) if rng.random() < 0.4]
            value = b.broadcast(b.parameter(Shape("f32", [dims[d] for d in kept])), dims, kept)
        else:
            value = b.parameter(Shape("f32", dims))
        self.values.insert(-1, value)
        return value

    def unary(self, x):
        return self.b.op(self.rng.choice(["negate", "negate", "abs", "tanh", "copy"]), x)

    def binary(self, x):
        opcode = self.rng.choice(["add", "add", "subtract", "multiply", "maximum", "minimum"])
        return self.b.op(opcode, *self.rng.sample([x, self.like(x.shape.dims)], 2))

    def select(self, x):
        dims = self.rng.choice([(), x.shape.dims])
        predicate = self.b.compare(self.like(dims), self.like(dims), "LT")
        return self.b.op("select", predicate, x, self.like(x.shape.dims))

    def through_type(self, x):
        dtype = self.rng.choice(["f64", "bf16", "s32", "u8"])
        y = self.b.convert(x, dtype)
        other = self.b.full(y.shape, self.rng.choice([0, 1, 255]))
        opcodes = ["add", "multiply", "divide", "minimum"] + ["and", "or"] * (dtype[0] in "su")
        return self.b.convert(self.b.op(self.rng.choice(opcodes), y, other), "f32")

    def reshape(self, x, opcode="reshape"):
        dims, rest = [], x.shape.size
        while rest and self.rng.random() < 0.6:
            dims.append(self.rng.choice([n for n in range(1, 13) if rest % n == 0]))
            rest //= dims[-1]
        return self.b.op(opcode, x, shape=x.shape.with_dims([*dims, rest]))

    def bitcast(self, x):
        return self.reshape(x, "bitcast")

    def transpose(self, x):
        return self.b.transpose(x, self.rng.sample(range(x.shape.rank), x.shape.rank))

    def broadcast(self, x):
        rank = min(x.shape.rank + self.rng.randrange(3), max(x.shape.rank, 5))
        places = sorted(self.rng.sample(range(rank), x.shape.rank))
        dims = [self.rng.choice([1, 2, 3]) for _ in range(rank)]
        for place, size in zip(places, x.shape.dims, strict=True):
            dims[place] = size if size != 1 or self.rng.random() < 0.8 else 2
        return self.b.broadcast(x, dims, places)

    def move(self, x):
        rng, b, dims = self.rng, self.b, x.shape.dims
        if not dims:
            return x
        return rng.choice(
            [
                lambda: b.slice(x, [(min(rng.randrange(2), n // 2), n) for n in dims]),
                lambda: b.pad(x, self.like(()), [(rng.randrange(3) // 2, 0) for _ in dims]),
                lambda: b.op("reverse", x, dimensions=[rng.randrange(len(dims))]),
                lambda: b.op(
                    "concatenate", *[x, self.like(dims)][rng.randrange(2) :], dimensions=[0]
                ),
            ]
        )()

    def constant(self, x):
        if x.shape.dims and self.rng.random() < 0.4:
            return self.b.iota(x.shape, self.rng.randrange(x.shape.rank))
        choices = self.rng.choice([[0.0, -0.0], [2.0], [1.0, 2.0, 3.0]])
        return self.b.constant(
            np.reshape(self.rng.choices(choices, k=x.shape.size), x.shape.dims), "f32"
        )

    def reduce(self, x):
        axes = [d for d in range(x.shape.rank) if self.rng.random() < 0.5]
        return self.b.reduce(x, self.b.constant(0, "f32"), "add", axes)

    def normalize(self, x):
        b, dims = self.b, x.shape.dims
        split = self.rng.randrange(len(dims) + 1)
        rows = b.reduce(x, b.constant(-math.inf, "f32"), "maximum", range(split, len(dims)))
        if self.rng.random() < 0.5:
            rows = b.reshape(self.binary(b.reshape(rows, (*dims[:split], 1))), dims[:split])
        # On a square array, the same shapes also allow a read across rows.
        across = split == 1 and dims == dims[::-1] and self.rng.random() < 0.5
        places = [len(dims) - 1] if across else range(split)
        return b.op("subtract", x, b.broadcast(rows, dims, places))

    def cumulate(self, x):
        if not x.shape.dims or not x.shape.size:
            return x
        window = [WindowDim(1)] * x.shape.rank
        axis = self.rng.randrange(x.shape.rank)
        size = max(x.shape.dims[axis] + self.rng.choice([0, 0, 0, 1, -1]), 1)
        side = self.rng.choice(["pad_low", "pad_high"])
        window[axis] = WindowDim(size, **{side: size - 1})
        opcode, init = self.rng.choice([("add", 0), ("add", 1), ("maximum", -9), ("minimum", 9)])
        reducer, init = binary_computation(opcode, "f32"), self.b.constant(init, "f32")
        return self.b.op("reduce-window", x, init, window=window, to_apply=reducer)

    def cumulate_integers(self, x):
        """With reducers that look associative on small values, or that only commute."""
        if not x.shape.dims or not x.shape.size:
            return x
        r = Builder("reducer")
        a, b = r.parameter(Shape("s32")), r.parameter(Shape("s32"))
        total, limit = r.op("add", a, b), r.constant(self.rng.choice([20, 100, 1000]), "s32")
        root = self.rng.choice(
            [
                lambda: total,
                lambda: r.op("clamp", r.op("negate", limit), total, limit),
                lambda: r.op("remainder", total, limit),
                lambda: r.op("add", a, r.op("multiply", b, b)),
            ]
        )()
        size = x.shape.dims[-1]
        window = [WindowDim(1)] * (x.shape.rank - 1) + [WindowDim(size, pad_low=size - 1)]
        operands = self.b.convert(x, "s32"), self.b.constant(0, "s32")
        y = self.b.op("reduce-window", *operands, window=window, to_apply=r.build(root))
        return self.b.convert(y, "f32")

    def scaled_product(self, x):
        """Of fp8 operands, with scales that are known only when it runs."""
        b, dtype = self.b, self.rng.choice(["f16", "bf16", "f32"])
        operands = []
        for value in (b.reshape(x, (1, x.shape.size)), self.like((x.shape.size, 2))):
            value = b.convert(b.convert(value, self.rng.choice(["f8e4m3fn", "f8e5m2"])), dtype)
            scale = b.broadcast(b.convert(self.like(()), dtype), value.shape.dims)
            operands.append(b.op(self.rng.choice(["multiply", "divide"]), value, scale))
        return b.convert(b.matmul(*operands), "f32")

    def epilogue(self, x):
        for _ in range(self.rng.randrange(4)):
            self.values.append(x)
            x = self.rng.choice([self.binary, self.binary, self.unary, self.reshape])(x)
        return x

    def dequantize(self, x):
        b = self.b
        x = b.convert(b.convert(x, self.rng.choice(["f8e5m2", "f8e5m2", "bf16"])), "f32")
        if self.rng.random() < 0.7:  # A power of two moves past the product exactly.
            scale = b.full(x.shape, self.rng.choice([0.5, 4]))
            x = b.op(self.rng.choice(["multiply", "divide"]), x, scale)
        return x

    def dot(self, x):
        prepare = self.dequantize if self.rng.random() < 0.4 else lambda value: value
        x = prepare(x)
        if x.shape.rank != 2:
            x = self.b.reshape(x, (math.prod(x.shape.dims[:-1]), (1, *x.shape.dims)[-1]))
        weights = self.b.transpose(prepare(self.like((4, x.shape.dims[1]))), (1, 0))
        return self.epilogue(self.b.matmul(x, weights))

    def convolve(self, x):
        if not x.shape.size:
            return x
        x = self.b.reshape(x, (1, math.prod(x.shape.dims[:-1]), (1, *x.shape.dims)[-1]))
        weights = self.like((2, x.shape.dims[2], 3))
        labels, window = ConvDims.parse("b0f_0io->b0f"), [WindowDim(2, pad_low=1)]
        return self.epilogue(self.b.op("convolution", x, weights, window=window, dim_labels=labels))

    def callee(self, shape, keep_shape):
        inner = _Graph(random.Random(self.rng.randrange(3)), "callee", self.depth + 1)
        inner.values.append(inner.b.parameter(Shape("f32", shape.dims)))
        inner.grow(3, ["unary", "binary"] if keep_shape else _STEPS)
        return inner.b.build(inner.values[-1])

    def call(self, x):
        if self.depth > 1:
            return x
        if self.rng.random() < 0.6:
            return self.b.op("call", x, to_apply=self.callee(x.shape, False))
        index = self.b.convert(self.like(()), "s32")
        branches = [self.callee(x.shape, True) for _ in range(2)]
        return self.b.op("conditional", index, x, x, branch_computations=branches)

    def through_tuple(self, x):
        return self.b.get(self.b.tuple(x, self.like(x.shape.dims)), self.rng.randrange(2))

    def repeat(self, x):
        twin = self.b.computation.add(x.clone()) if x.operands else x
        return self.b.op("add", x, twin)

    def grow(self, count, steps):
        for _ in range(count):
            x = self.values[-1] if self.rng.random() < 0.75 else self.rng.choice(self.values)
            y = getattr(self, self.rng.choice(steps))(x)
            if y is not x and y.opcode != "bitcast" and self.rng.random() < 0.1:
                y.shape = y.shape.with_layout(self.rng.sample(range(y.shape.rank), y.shape.rank))
            if y.shape.size <= _MAX_SIZE:
                self.values.append(y)


_STEPS = """unary binary binary select through_type reshape reshape bitcast transpose broadcast
    broadcast move constant reduce normalize cumulate dot convolve call through_tuple
    repeat cumulate_integers""".split()


def random_module(seed, favoured=()):
    """A module, and arguments for it. The steps in `favoured` are taken more often."""
    rng = random.Random(seed)
    graph = _Graph(rng, "main")
    graph.values.append(graph.b.parameter(Shape("f32", rng.choice(_SHAPES))))
    graph.grow(rng.randrange(4, 16), _STEPS + list(favoured) * 6)
    outputs = [graph.values[-1], *rng.choices(graph.values, k=rng.randrange(3))]
    module = Module("random", graph.b.build(graph.b.tuple(*outputs)))
    verify(module)
    numbers = np.random.default_rng(seed)
    shapes = [parameter.shape.dims for parameter in module.entry.parameters]
    return module, [np.asarray(numbers.integers(-4, 5, dims), np.float32) for dims in shapes]
