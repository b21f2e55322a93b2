import ml_dtypes
import numpy as np
import pytest

from hlokit.ir import HloError, print_module, read_module
from hlokit.passes import Flags, run_passes
from hlokit.runtime.program import load

AFFINE = """HloModule m, entry_computation_layout={(f32[2,2], f32[2,2], f32[2,2])->f32[2,2]}
ENTRY e {
  w = f32[2,2]{0,1} parameter(0), frontend_attributes={asset="data/w.npy"}
  x = f32[2,2] parameter(1)
  b = f32[2,2] parameter(2)
  sum = f32[2,2] add(w, b)
  ROOT r = f32[2,2] multiply(sum, x)
}"""


def freeze(folder, text, *flags, passes=("freeze-assets",)):
    (folder / "m.hlo").write_text(text)
    module = read_module(folder / "m.hlo")
    run_passes(module, passes, Flags.parse(flags))
    return print_module(module)


def frozen_value(folder, shape, name, content):
    if isinstance(content, np.ndarray):
        np.save(folder / name, content)
    elif content is not None:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    text = f"ENTRY e {{ ROOT p = {shape} parameter(0) }}"
    return [x.tolist() for x in load(freeze(folder, text, f"asset=p={folder / name}"))()]


def test_the_frozen_module_stands_alone_and_folds(tmp_path):
    w, x = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/w.npy", w)
    (tmp_path / "b.txt").write_text("1 2\n3 4\n")
    text = freeze(
        tmp_path, AFFINE, f"asset=2={tmp_path}/b.txt", passes=["freeze-assets", "cleanup"]
    )
    (tmp_path / "data/w.npy").unlink()
    assert "add(" not in text
    assert text.count("parameter(") == 1
    np.testing.assert_array_equal(load(text)(x)[0], (w + np.array([[1, 2], [3, 4]])) * x)


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(6.0).reshape(2, 3).astype(">f8"),
        np.arange(6.0).reshape(2, 3).astype(ml_dtypes.bfloat16),
    ],
)
def test_arrays(tmp_path, array):
    dtype = "f64" if array.itemsize == 8 else "bf16"
    assert frozen_value(tmp_path, f"{dtype}[2,3]", "a.npy", array) == [[[0, 1, 2], [3, 4, 5]]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "7 0.5\n9 -2\n"),
        ("t.txt", "7\t0.5\n\n 9 \t -2e0"),
        ("t.txt", "7,0.5\n9, -2\n"),
        ("t.txt", b"\xef\xbb\xbf7   0.5 \r\n9 -2\r\n\r\n"),
        ("t.csv", '"7","0.5"\r9,-2\r'),
        ("t.csv", "7;0.5;\n;;\n9;\N{MINUS SIGN}2;\n"),
        ("t.txt", "# id value\n7.000000000000000000e+00 5e-1\n9.0 -2\n"),
    ],
)
def test_a_table_of_keys_and_values(tmp_path, name, content):
    assert frozen_value(tmp_path, "(s64[2], f32[2])", name, content) == [[7, 9], [0.5, -2]]


def test_a_vocabulary(tmp_path):
    words = [list(b"a b\0"), list("é,".encode() + b"\0")]
    assert frozen_value(tmp_path, "u8[2,4]", "v.txt", "a b\né,\n") == [words]
    table = frozen_value(tmp_path, "(u8[2,4], pred[2])", "v.txt", "a b\ttrue\né,\t0\n")
    assert table == [words, [True, False]]


@pytest.mark.parametrize(
    ("shape", "name", "content", "message"),
    [
        ("f32[2]", "a.npy", None, "a.npy: it does not exist"),
        ("f32[2]", "a.npy", np.zeros(3, np.float32), r"a.npy: .*\(3,\), but .* is f32\[2\]"),
        ("f32[2]", "a.npy", np.zeros(2), "a.npy: it holds float64"),
        ("f32[2]", "a.npy", np.array([1, None]), "a.npy: it holds object"),
        ("f32[2]", "a.npy", b"\x93NUMPY\x01", "a.npy: it is not a valid .npy file"),
        ("f32[2]", "t.txt", "1\n2\n3\n", "t.txt: it has 3 rows"),
        ("f32[2,2]", "t.txt", "1 2\n\n3\n", "t.txt:3: the row has 1 fields, not 2"),
        ("f32[2]", "t.txt", "value\n2\n", "t.txt:1: 'value' is not a value of the type f32"),
        ("f16[1]", "t.txt", "1e9", "t.txt:1: '1e9' is not a value of the type f16"),
        ("s8[2]", "t.txt", "1\n128\n", "t.txt:2: '128' is not a value of the type s8"),
        ("u8[1,2]", "t.txt", "abc", "t.txt:1: 'abc' is longer than 2 bytes"),
        ("f32[2]", "t.txt", b"1\n\xff\n", "t.txt:2: the file is not UTF-8"),
    ],
)
def test_a_bad_asset_is_named(tmp_path, shape, name, content, message):
    with pytest.raises(HloError, match=message):
        frozen_value(tmp_path, shape, name, content)


@pytest.mark.parametrize("path", ["../w.npy", "link.npy"])
def test_a_module_reads_only_its_own_folder(tmp_path, path):
    np.save(tmp_path / "w.npy", np.zeros((2, 2), np.float32))
    (tmp_path / "module").mkdir()
    (tmp_path / "module/link.npy").symlink_to(tmp_path / "w.npy")
    with pytest.raises(HloError, match="outside the module's folder"):
        freeze(tmp_path / "module", AFFINE.replace("data/w.npy", path))
