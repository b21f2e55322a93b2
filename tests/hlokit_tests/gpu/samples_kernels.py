"""Modules for the scan, top-k, sort, reduction and transpose kernels."""

import numpy as np

from hlokit.ir import Shape, dtypes
from tests.hlokit_tests.gpu.harness import Sample, by_group, module, reducer, text

RANDOM = np.random.default_rng(7)
SCANS, ORDERS, REDUCTIONS, TRANSPOSES = {}, {}, {}, {}


def scan(dtype, dims, axis, opcode="add", reverse=False, tile=8192, **options):
    """The init is a parameter, so it is no identity and differs from row to row."""
    full, part = text(dtype, dims), text(dtype, dims[:axis] + dims[axis + 1 :])
    step = f"""step {{
      x = {part} parameter(0)
      c = {part} parameter(1)
      r = {part} {opcode}(c, x)
      ROOT t = ({part}, {part}) tuple(r, r)
    }}"""
    attrs = f"dimensions={{{axis}}}, num_carries=1, is_reverse={str(reverse).lower()}"
    body = f"ROOT s = ({full}, {part}) scan(p0, p1), {attrs}, is_associative=true, to_apply=step"
    options.setdefault("kinds", "scan")
    return Sample(module([full, part], body, step), flags=(f"scan_tile_size={tile}",), **options)


def affine_scan(dims, axis, reverse=False, tile=8192, dtype="u32", kinds="scan"):
    """Composes the maps x -> a * x + b, which do not commute, in wrapping integers."""
    full, part = text(dtype, dims), text(dtype, dims[:axis] + dims[axis + 1 :])
    step = f"""step {{
      a = {part} parameter(0)
      b = {part} parameter(1)
      ca = {part} parameter(2)
      cb = {part} parameter(3)
      na = {part} multiply(a, ca)
      scaled = {part} multiply(a, cb)
      nb = {part} add(scaled, b)
      ROOT t = ({part}, {part}, {part}, {part}) tuple(na, nb, na, nb)
    }}"""
    attrs = f"dimensions={{{axis}}}, num_carries=2, is_reverse={str(reverse).lower()}"
    result = f"({full}, {full}, {part}, {part})"
    body = f"ROOT s = {result} scan(p0, p1, p2, p3), {attrs}, is_associative=true, to_apply=step"
    shapes = [dims, dims, *[dims[:axis] + dims[axis + 1 :]] * 2]
    inputs = [np.asarray(RANDOM.integers(0, 99, d) * 2 + 1, dtypes.to_numpy(dtype)) for d in shapes]
    hlo = module([full, full, part, part], body, step)
    return Sample(hlo, tuple(inputs), flags=(f"scan_tile_size={tile}",), kinds=kinds)


SCANS |= {
    "one_ragged_tile": scan("f32", (3, 1001), 1),
    "full_size_tiles": scan("f32", (3 * 8192 + 20,), 0),
    "exactly_two_tiles": scan("s32", (2, 512), 1, tile=256),
    "one_past_a_tile": scan("s32", (2, 257), 1, reverse=True, tile=256),
    "hundreds_of_tiles": affine_scan((2, 6001), 1, tile=32),
    "hundreds_of_tiles_reversed": affine_scan((9000,), 0, reverse=True, tile=64, dtype="u64"),
    "many_warps_in_order": affine_scan((2, 5004), 1, reverse=True, tile=2048),
    "a_warp_carries_through_its_row": affine_scan((515, 100), 1, tile=32),
    "a_block_carries_through_its_row": scan("s32", (512, 301), 1, reverse=True, tile=128),
    "major_axis_by_threads": affine_scan((2, 16, 130), 1, reverse=True),
    "major_axis_by_tiles": affine_scan((97, 150, 3), 1, tile=64),
    "major_axis_in_ragged_strips": affine_scan((2, 19, 70), 1, reverse=True),
    "major_axis_in_segments": affine_scan((8, 601, 33), 1, True, tile=16, kinds="scan scan"),
    "major_axis_in_whole_tiles": scan("bf16", (512, 32), 0, kinds="scan scan"),
    "all_unit": scan("f32", (1, 1, 1), 1),
    "one_element": scan("f32", (1,), 0, "maximum"),
    "empty_axis": scan("f32", (3, 0), 1, kinds=""),
    "no_rows": scan("f32", (0, 3), 1, kinds=""),
    "bytes": scan("s8", (2, 1000), 1, tile=256),
    "pred": scan("pred", (777,), 0, "xor", reverse=True, tile=64),
    "bf16": scan("bf16", (2, 2000), 1, tile=512),
    "f64": scan("f64", (1500,), 0, "minimum", tile=128),
    "complex": scan("c128", (700,), 0, tile=128),
    "not_associative": Sample(
        scan("f32", (4, 9), 1, "subtract", reverse=True).hlo.replace("ve=true", "ve=false")
    ),
}


def top_k(dtype, dims, k, values=None, largest=True, kinds="topk"):
    result = f"({text(dtype, (*dims[:-1], k))}, {text('s32', (*dims[:-1], k))})"
    body = f"ROOT t = {result} topk(p0), k={k}, largest={str(largest).lower()}"
    inputs = None if values is None else (np.asarray(values).astype(dtypes.to_numpy(dtype)),)
    return Sample(module([text(dtype, dims)], body), inputs, tolerance=0, kinds=kinds)


EDGES = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
ORDERS |= {
    "top_of_random": top_k("f32", (2, 9000), 40, RANDOM.standard_normal((2, 9000))),
    "top_of_ascending": top_k("f32", (7001,), 50, np.arange(7001)),
    "top_of_equal": top_k("f32", (5000,), 33, np.zeros(5000)),
    "top_of_split_rows": top_k("s32", (2, 34820), 50, kinds="topk topk"),
    "top_in_a_short_last_part": top_k("u64", (16386,), 300, np.arange(16386), kinds="topk topk"),
    "top_of_edges": top_k("f32", (3, 64), 64, RANDOM.choice(EDGES, (3, 64))),
    "bottom_of_edges": top_k("bf16", (3, 64), 45, RANDOM.choice(EDGES, (3, 64)), largest=False),
    "top_of_f64": top_k("f64", (2, 2, 300), 200, RANDOM.choice(EDGES, (2, 2, 300))),
    "top_of_the_lowest_key": top_k("s32", (40,), 7, np.full(40, -(2**31))),
    "top_of_one": top_k("s8", (1, 1), 1),
    "top_none": top_k("f32", (3, 5), 0, kinds=""),
    "top_at_the_limit": top_k("f16", (5000,), 1024),
    "top_by_sorting": top_k("f32", (2, 1500), 1025, largest=False, kinds="sort loop"),
}


def sort(dims, axis, direction="LT", **options):
    """Few distinct keys and a payload, so that an unstable sort shows."""
    keys, payload = text("f32", dims), text("s32", dims)
    less = f"""less {{
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      c = s32[] parameter(2)
      d = s32[] parameter(3)
      ROOT r = pred[] compare(a, b), direction={direction}
    }}"""
    body = f"""i = {payload} iota(), iota_dimension={axis}
      ROOT s = ({keys}, {payload}) sort(p0, i), dimensions={{{axis}}}, is_stable=true,
        to_apply=less"""
    return Sample(module([keys], body, less), **options)


ORDERS |= {
    "sort_middle_axis": sort((2, 37, 3), 1, "GT"),
    "sort_one": sort((2, 1), 1),
    "sort_one_past_a_tile": sort((2, 2049), 1),
    "sort_many_tiles": sort((9001,), 0),
}


def reduce(dtype, dims, axes, opcode="add", kinds="reduce"):
    """The init is a parameter, so applying it twice shows."""
    result = text(dtype, [size for d, size in enumerate(dims) if d not in axes])
    body = f"ROOT r = {result} reduce(p0, p1), dimensions={{{str(list(axes))[1:-1]}}}, to_apply=f"
    return Sample(
        module([text(dtype, dims), f"{dtype}[]"], body, reducer(opcode, dtype)), kinds=kinds
    )


def first_maximum(dims, axis, kinds):
    """Of equal values it keeps the earlier, which only a reduction in order gets right."""
    kept = dims[:axis] + dims[axis + 1 :]
    pick = """pick {
      a = f32[] parameter(0)
      i = s32[] parameter(1)
      b = f32[] parameter(2)
      j = s32[] parameter(3)
      keep = pred[] compare(a, b), direction=GE
      value = f32[] select(keep, a, b)
      index = s32[] select(keep, i, j)
      ROOT t = (f32[], s32[]) tuple(value, index)
    }"""
    body = f"""i = {text("s32", dims)} iota(), iota_dimension={axis}
      low = f32[] constant(-inf)
      none = s32[] constant(-1)
      ROOT r = ({text("f32", kept)}, {text("s32", kept)}) reduce(p0, i, low, none),
        dimensions={{{axis}}}, to_apply=pick"""
    return Sample(module([text("f32", dims)], body, pick), kinds=kinds)


def softmax(dtype, rows, columns):
    full, row = text(dtype, (rows, columns)), text(dtype, (rows,))
    body = f"""low = {dtype}[] constant(-inf)
      zero = {dtype}[] constant(0)
      top = {row} reduce(p0, low), dimensions={{1}}, to_apply=largest
      tops = {full} broadcast(top), dimensions={{0}}
      shifted = {full} subtract(p0, tops)
      e = {full} exponential(shifted)
      sum = {row} reduce(e, zero), dimensions={{1}}, to_apply=f
      sums = {full} broadcast(sum), dimensions={{0}}
      ROOT r = {full} divide(e, sums)"""
    callees = reducer("add", dtype) + reducer("maximum", dtype, "largest")
    tolerance = 1e-5 if Shape(dtype).byte_size == 4 else 1e-2
    return Sample(module([full], body, callees), tolerance=tolerance, kinds="row")


REDUCTIONS |= {
    "short_rows": reduce("f32", (45, 7), [1]),
    "ragged_rows": reduce("f32", (3, 2100), [1], "maximum"),
    "everything": reduce("s32", (70, 1001), [0, 1], kinds="reduce reduce"),
    "columns": reduce("f32", (500, 40), [0], kinds="reduce reduce"),
    "few_columns": reduce("f64", (500, 3), [0]),
    "outer_and_inner": reduce("s16", (5, 6, 8), [0, 2], "minimum"),
    "no_dimensions": reduce("f32", (5, 2), []),
    "empty": reduce("f32", (4, 0), [1]),
    "pred": reduce("pred", (9, 64), [1], "xor"),
    "bf16": reduce("bf16", (2, 4096), [1]),
    "in_order_along_rows": first_maximum((3, 1000), 1, "reduce"),
    "in_order_in_parts": first_maximum((20001,), 0, "reduce reduce"),
    "in_order_along_columns": first_maximum((200, 33), 0, "reduce reduce"),
    "softmax_in_part_of_a_warp": softmax("f32", 37, 10),
    "softmax_in_registers": softmax("f32", 2, 8192),
    "softmax_ragged": softmax("bf16", 3, 1208),
    "softmax_in_a_loop": softmax("f32", 2, 9001),
}


def transpose(dtype, dims, order, kinds="transpose"):
    result = text(dtype, [dims[d] for d in order])
    body = f"ROOT t = {result} transpose(p0), dimensions={{{str(list(order))[1:-1]}}}"
    return Sample(module([text(dtype, dims)], body), kinds=kinds)


TRANSPOSES |= {
    "whole_tiles": transpose("f32", (128, 64), (1, 0)),
    "ragged": transpose("bf16", (3, 67, 131), (0, 2, 1)),
    "channels_to_the_front": transpose("u8", (2, 5, 7, 17), (0, 3, 1, 2)),
    "channels_to_the_back": transpose("f64", (2, 17, 1, 5, 7), (0, 2, 3, 4, 1)),
    "reversed_axes": transpose("c128", (33, 3, 18), (2, 1, 0)),
    "minor_axis_stays": transpose("f32", (20, 20, 4), (1, 0, 2), "loop"),
    "too_narrow": transpose("f32", (300, 3), (1, 0), "loop"),
    "among_other_reads": Sample(
        module(
            ["f32[40,70]", "s8[80,45]", "f32[70,40]", "f32[40]"],
            """a = f32[70,40] transpose(p0), dimensions={1,0}
            flipped = s8[80,45] reverse(p1), dimensions={1}
            part = s8[40,35] slice(flipped), slice={[1:80:2], [3:38]}
            twice = s8[40,70] concatenate(part, part), dimensions={1}
            t = s8[70,40] transpose(twice), dimensions={1,0}
            b = f32[70,40] convert(t)
            bias = f32[70,40] broadcast(p3), dimensions={1}
            product = f32[70,40] multiply(a, b)
            sum = f32[70,40] add(product, p2)
            biased = f32[70,40] subtract(sum, bias)
            ROOT r = f32[2800] reshape(biased)""",
        ),
        kinds="transpose",
    ),
    "two_types_backwards": Sample(
        module(
            ["f32[20,30]", "s16[41,35]"],
            """a = f32[30,20] transpose(p0), dimensions={1,0}
            flipped = s16[41,35] reverse(p1), dimensions={0,1}
            part = s16[20,30] slice(flipped), slice={[1:41:2], [3:33]}
            t = s16[30,20] transpose(part), dimensions={1,0}
            b = f32[30,20] convert(t)
            ROOT r = f32[30,20] subtract(a, b)""",
        ),
        kinds="transpose",
    ),
}

SAMPLES = by_group(scan=SCANS, order=ORDERS, reduce=REDUCTIONS, transpose=TRANSPOSES)
