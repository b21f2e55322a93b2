"""The batch normalisation ops, which TensorFlow emits and JAX does not."""

import numpy as np

from hlokit.interpreter.kernels import Context, Kernel, Value, kernel
from hlokit.interpreter.numerics import widen
from hlokit.ir import Array, Instruction


@kernel("batch-norm-grad", "batch-norm-inference", "batch-norm-training")
def _batch_norm(instruction: Instruction, context: Context) -> Kernel:
    shape, epsilon = instruction.operands[0].shape, instruction.attrs["epsilon"]
    others = tuple(d for d in range(shape.rank) if d != instruction.attrs["feature_index"])
    count = shape.size // max(instruction.operands[1].shape.size, 1)

    def total(x: Array) -> Value:
        return x.sum(others, np.float64, keepdims=True).astype(x.dtype)

    def inference(x: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> Value:
        return [(x - mean) / np.sqrt(variance + float(epsilon)) * scale + offset]

    def training(x: Array, scale: Array, offset: Array) -> Value:
        mean = total(x) / count
        variance = total(np.square(x - mean)) / count
        return [*inference(x, scale, offset, mean, variance), mean, variance]

    def grad(x: Array, scale: Array, mean: Array, variance: Array, dy: Array) -> Value:
        deviation = np.sqrt(variance + float(epsilon))
        normal = (x - mean) / deviation
        d_scale, d_offset = total(dy * normal), total(dy)
        return [scale / deviation * (dy - (d_offset + normal * d_scale) / count), d_scale, d_offset]

    functions: dict[str, Value] = {"grad": grad, "inference": inference, "training": training}
    function = functions[instruction.opcode.removeprefix("batch-norm-")]

    def run(*values: Array) -> Value:
        aligned = [x if x.ndim == shape.rank else np.expand_dims(x, others) for x in values]
        pairs = zip(function(*map(widen, aligned)), instruction.shape.leaves(), strict=True)
        results = tuple(x.astype(leaf.numpy_dtype).reshape(leaf.dims) for x, leaf in pairs)
        return results if instruction.shape.is_tuple else results[0]

    return run
