import io
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from hlokit.cli import main

MODULE = """HloModule m
ENTRY main {
  pair = (f32[2], s32[]) parameter(1)
  x = f32[2] parameter(0)
  y = f32[2] get-tuple-element(pair), index=0
  sum = f32[2] add(x, y)
  ROOT result = (f32[2], (f32[2], s32[])) tuple(sum, pair)
}
"""
INPUTS = [np.float32([1, 2]), np.float32([10, 20]), np.int32(7)]
RUN = ["run", "m.hlo", "--inputs", "in.npz", "--output", "out.npz"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.hlo").write_text(MODULE)
    np.savez("in.npz", *INPUTS)
    return tmp_path


def results():
    with np.load("out.npz") as archive:
        return [archive[f"arr_{i}"].tolist() for i in range(len(archive))]


@pytest.mark.parametrize("options", [[], ["--no-opt"], ["--flag", "gemm_fusion_v2"]])
def test_flattens_parameters_and_results_in_order(options, capsys):
    assert main(RUN + options) == 0
    assert results() == [[11, 22], [10, 20], 7]
    assert capsys.readouterr() == ("", "")


def test_text_that_is_not_utf_8_is_refused_as_such(files, capsys):
    (files / "m.hlo").write_bytes(MODULE.encode("utf-16"))
    assert main(RUN) == 2
    assert "m.hlo:1: the file is not UTF-8" in capsys.readouterr().err


def test_makes_the_same_inputs_for_the_same_seed():
    def made(*options):
        assert main(["run", "m.hlo", "--make-inputs", *options, "--output", "out.npz"]) == 0
        return results()

    first = made("--save-inputs", "in.npz")
    assert first == made() != made("--seed", "1")
    assert main(RUN) == 0
    assert results() == first


def test_reads_what_windows_editors_save(files):
    (files / "m.hlo").write_bytes(MODULE.replace("\n", " \r\n").encode("utf-8-sig"))
    assert main(RUN) == 0
    assert results()[0] == [11, 22]


def test_reads_standard_input_and_prints_results(monkeypatch, capsys):
    text = b"main { r = s32[3] iota(), iota_dimension=0 }"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert main(["run", "-"]) == 0
    assert capsys.readouterr().out == "arr_0: s32[3]\n[0, 1, 2]\n"


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, ">f4"])
def test_bf16_is_read_raw_or_as_f32_and_written_as_f32(files, dtype):
    (files / "m.hlo").write_text("main { x = bf16[2] parameter(0) r = negate(x) }")
    np.savez("in.npz", np.array([1.5, -3], dtype))
    assert main(RUN) == 0
    assert results() == [[-1.5, 3]]


def test_profile_keeps_set_up_apart_from_execution(capsys):
    assert main([*RUN, "--profile", "--no-opt"]) == 0
    header, kernel, total = capsys.readouterr().err.splitlines()
    assert "set-up ms  execution ms" in header
    assert kernel.split()[:3] == ["sum", "add", "1"]
    assert total.split()[2:] == kernel.split()[3:]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (INPUTS[:2], "takes 3 arrays, but in.npz has no arr_2"),
        (INPUTS * 2, "also has arr_3"),
        ([np.zeros(2), *INPUTS[1:]], "arr_0 is float64 with the shape (2,), but the module takes"),
        ([np.float32([1]), *INPUTS[1:]], "shape (1,), but the module takes f32[2]"),
        ([np.array([None, print]), *INPUTS[1:]], "arr_0 is object"),
    ],
)
def test_wrong_inputs_leave_the_output_alone(files, capsys, arrays, message):
    np.savez("in.npz", *arrays)
    (files / "out.npz").write_text("earlier")
    assert main(RUN) == 2
    assert message in capsys.readouterr().err
    assert (files / "out.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.hlo"], "cannot read absent.hlo"),
        (["in.npz"], "is not UTF-8"),
        (["m.hlo"], "pass them with --inputs"),
        (["m.hlo", "--inputs", "m.hlo"], "m.hlo is not a valid .npz file"),
        (["m.hlo", "--inputs", "."], "not a regular file"),
        (["m.hlo", "--inputs", "in.npz", "--output", "no/out.npz"], "cannot write no/out.npz"),
    ],
)
def test_wrong_files(capsys, arguments, message):
    assert main(["run", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_stops_at_the_timeout(files, capsys):
    (files / "m.hlo").write_text(
        """always { s = s64[] parameter(0) r = pred[] constant(true) }
        step { s = s64[] parameter(0) r = add(s, s64[] constant(1)) }
        main { w = while(s64[] constant(0)), condition=always, body=step }"""
    )
    assert main(["run", "m.hlo", "--timeout", "0.2"]) == 2
    assert "stopped after 0.2 s" in capsys.readouterr().err


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("missing", ["numpy", "ml_dtypes"])
def test_names_the_extra_when_a_dependency_is_missing(missing):
    done = python(
        f"import sys; sys.modules['{missing}'] = None\n"
        "from hlokit.cli import main; sys.exit(main(['run', 'm.hlo']))"
    )
    assert done.returncode == 2
    assert "pip install '.[compiler]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_needs_neither_jax_nor_scipy_nor_bzlyard():
    done = python(
        "import sys; sys.modules.update(jax=None, scipy=None, bzlyard=None)\n"
        f"from hlokit.cli import main; sys.exit(main({RUN}))"
    )
    assert (done.returncode, done.stderr) == (0, "")
