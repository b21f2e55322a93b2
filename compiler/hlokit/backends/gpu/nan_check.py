"""Finds out whether a library's fused ReLU keeps NaN, as HLO's `maximum` must.

Neither cuBLASLt nor cuDNN promises that it does, so the chosen kernel is tried once.
"""

import numpy as np

from hlokit.backends.gpu.cublas import Product
from hlokit.backends.gpu.cudnn_graphs import Convolution
from hlokit.backends.gpu.device import Device
from hlokit.backends.gpu.program import Conv, Gemm
from hlokit.ir import Shape

_NAN_BYTE = 0xFF  # Repeated, it is NaN in every type that the libraries take.


def _ends_in_relu(call: Gemm | Conv) -> bool:
    if isinstance(call, Gemm):
        return call.activation == "relu"
    return bool(call.epilogue) and call.epilogue[-1].name == "relu"


def _shapes(call: Gemm | Conv) -> list[Shape]:
    """Of the operands, and then of the result."""
    if isinstance(call, Conv):
        return [Shape(tensor.dtype, tensor.dims) for tensor in (*call.inputs, call.output)]
    result = Shape(call.dtype, (call.batch, call.m, call.n))
    return [
        Shape(call.lhs.dtype, (call.batch, call.m, call.k)),
        Shape(call.rhs.dtype, (call.batch, call.k, call.n)),
        *[Shape("f32")] * call.scale,
        *[result] * call.residual,
        *[result.with_dims([call.n])] * call.bias,
        result,
    ]


def drops_nan(device: Device, call: Gemm | Conv, plan: Product | Convolution) -> bool:
    """Whether `plan` makes a number out of operands that are all NaN."""
    if not _ends_in_relu(call):
        return False
    *operands, result = _shapes(call)
    size = max(shape.byte_size for shape in operands)
    nans, target, workspace = map(device.allocate, (size, result.byte_size, plan.workspace_bytes))
    device.fill(nans.ptr, size, _NAN_BYTE)
    device.fill(target.ptr, result.byte_size, 0)
    plan([*[nans.ptr] * len(operands), target.ptr], workspace.ptr, device.stream)
    return not np.isnan(device.download(target.ptr, Shape(result.dtype)))
