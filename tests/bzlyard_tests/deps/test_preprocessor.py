import random
import re
import subprocess

import pytest

from bzlyard.deps.languages.cpp.conditions import evaluate
from bzlyard.deps.languages.cpp.preprocessor import COMPUTED, PROBED, scan
from tests.support.trees import write_tree


def names(text):
    return [found.name for found in scan(text.encode())]


@pytest.mark.parametrize(
    "text",
    [
        '  #  include "a.h"',
        '#include"a.h" // "b.h"',
        '/* x */ # /* y */ include /* z\n */ "a.h"',
        '#include \\\n  "a.h"',
        "#include_next <a.h>\n#include <vector>",
        '#import "a.h"',
        '// #include "b.h"\n#include "a.h"',
        '// goes on \\\n#include "b.h"\n#include "a.h"',
        '/*\n#include "b.h"\n*/\n#include "a.h"',
        '#include "a.h"\nauto s = R"x(\n)"\n#include "b.h"\n)x";',
        'auto s = "/*";\n#include "a.h"\n// */',
        'char c = \'"\'; /*\n#include "b.h"\n*/ int n = 1\'000;\n#include "a.h"',
        '#if 0\nit\'s off\n#include "b.h"\n#elif 1\n#include "a.h"\n#else\n#include "c.h"\n#endif',
        '#define H "a.h"\n#include H',
        '\ufeff#include "a.h"\r\n',
    ],
)
def test_finds_just_the_real_include(text):
    assert names(text) == ["a.h"]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_counts_lines(encoding, newline):
    text = '/* é\n */\n#include "a.h"\n#define A \\\n 1\n # include "b.h"\n'.replace("\n", newline)
    assert [found.line for found in scan(text.encode(encoding))] == [3, 6]


def test_an_include_guard_is_no_condition():
    text = b'#ifndef A_H\n#define A_H\n#include "a.h"\n#ifdef B\n#else\n#include "b.h"\n#endif\n'
    assert [found.conditions for found in scan(text)] == [(), ("!(defined(B))",)]


def test_marks_probes_and_computed_includes():
    found = scan(b'#if __has_include("a.h")\n#include NAME\n#endif')
    assert [(each.name, each.form) for each in found] == [("a.h", PROBED), ("NAME", COMPUTED)]


@pytest.mark.parametrize(
    ("text", "value"),
    [("X && 0", False), ("X || 1", True), ("X > 1", None), ("F(1) && 0", False), ("1 / 0", None)],
)
def test_an_unknown_macro_decides_only_where_it_matters(text, value):
    assert evaluate(text, {}) is value


@pytest.mark.parametrize(
    "start", ["#if " + "(" * 5000, "/*" * 50_000, '"\\' * 50_000, "#if X\n" * 5000, 'R"(' * 50_000]
)
def test_survives_broken_files(start):
    assert names(f'#include "a.h"\n{start}\n#include "a.h"')[0] == "a.h"


def _expression(draw, depth):
    if depth == 0:
        return draw.choice(["0", "1", "010", "0x2", "A", "B", "C", "defined(A)", "defined C"])
    symbol = draw.choice(["&&", "||", "==", "!=", "<", ">=", "+", "-", "*", "&", "|"])
    text = f"{_expression(draw, depth - 1)} {symbol} {_expression(draw, draw.randrange(depth))}"
    return draw.choice(["{}", "({})", "!({})"]).format(text)


def _block(draw, headers, depth):
    headers.append(f"h{len(headers)}.h")
    lines = [f'#include "{headers[-1]}"']
    if depth:
        lines += [f"#if {_expression(draw, 2)}", *_block(draw, headers, depth - 1)]
        lines += [f"#elif {_expression(draw, 2)}", *_block(draw, headers, depth - 1)]
        lines += ["#else // why", *_block(draw, headers, depth - 1), "#endif"]
    return lines


def test_takes_the_same_branches_as_clang(tmp_path):
    draw, headers = random.Random(0), []
    lines = [line for _ in range(40) for line in _block(draw, headers, 2)]
    text = "\n".join(["#define A 3", "#undef C", *lines, ""])
    write_tree(tmp_path, {"a.cc": text})
    command = ["clang", "-DB=2", "-MM", "-MG", "-w", "a.cc"]
    listed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    found = scan(text.encode())
    macros = {"A": "3", "B": "2", "C": None}
    taken = [i.name for i in found if all(evaluate(c, macros) for c in i.conditions)]
    assert taken == re.findall(r"h\d+\.h", listed.stdout)
