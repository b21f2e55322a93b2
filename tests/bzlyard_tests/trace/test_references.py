"""The files that an edit can make a linker take or leave, held against real linkers."""

import json
import subprocess

import pytest

from bzlyard.graph.model import Graph, Package, Target
from bzlyard.trace import model
from bzlyard.trace.consumers import Consumers
from bzlyard.trace.edits import Extent, classify
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.narrow import reached_by
from bzlyard.trace.record.outputs import links_whole_libraries, read_objects
from bzlyard.trace.store import Trace, write_trace
from tests.support.trees import write_tree

LIBRARY = {
    "lib.h": """\
namespace lib {
struct Widget { Widget(); };
struct Token {};
enum Color { kRed };
struct Shape { virtual int Sides(); };
int operator+(Token, int);
int operator*(Color, Color);
int Pick(int), Plain();
int Pick(double);
int Direct();
int Indirect();
Token Next();
extern int count;
inline int Wrapped() { return Direct(); }
template <class T> int Generic(T t) { return t + 1; }
}
#define THROUGH_MACRO lib::Indirect()
""",
    "starts.cc": """\
#include "lib.h"
extern int started;
static int once = ++started;
int Undeclared() { return 0; }
namespace lib {
Widget::Widget() {}
int Shape::Sides() { return 0; }
int operator+(Token, int) { return 0; }
int operator*(Color, Color) { return 0; }
int Pick(double) { return 0; }
int Direct() { return 0; }
int count;
}
""",
    "between.cc": '#include "lib.h"\nint lib::Indirect() { return Wrapped(); }\n',
    "plain.cc": """\
#include "lib.h"
namespace lib {
int Pick(int) { return 0; }
int Plain() { return 0; }
Token Next() { return {}; }
}
""",
}
EDITED = """\
#include "lib.h"
static int Helper() { return lib::Indirect(); }
int Used() { return 0; }
int NeverRuns(lib::Token token) {
  %s;
}
"""
EDITED_ALONE = '#include "lib.h"\nint Used() { return 0; }\nint NeverRuns() { %s; }\n'
MAIN = "int started, Used();\nint main() { return Used() + started; }\n"


@pytest.fixture(scope="module", params=["gcc", "clang"])
def start(request, tmp_path_factory):
    """Links a version of edited.cc. Returns whether the initializer in starts.cc ran."""
    root = write_tree(tmp_path_factory.mktemp("linked"), LIBRARY | {"main.cc": MAIN})

    def run(command):
        return subprocess.run(command.split(), cwd=root, check=command[0] != ".").returncode

    compiler = f"{request.param} -w -O1 -fno-rtti"
    run(f"{compiler} -c main.cc starts.cc between.cc plain.cc")
    run("ar rcs lib.a starts.o between.o plain.o")

    def link(text):
        write_tree(root, {"edited.cc": text})
        run(f"{compiler} main.o edited.cc lib.a")
        return run("./a.out")

    return link


def stays(folder, old, new, alwayslink=False, is_whole=False, main=None):
    """Whether a test that executed nothing stays after an edit of edited.cc."""
    sources = LIBRARY | {"edited.cc": old, "main.cc": main or MAIN}
    index = FunctionIndex(sources, lambda path: sources[path].encode())
    objects = {}
    if main:
        names = {n: file.path for n, file in enumerate(index.files) if file.path != "lib.h"}
        subprocess.run(["gcc", "-c", *names.values()], cwd=write_tree(folder, sources), check=True)
        objects = read_objects(
            {n: [folder / name.replace(".cc", ".o")] for n, name in names.items()}
        )
    summary = model.Summary("", (), index.files, index.names_for(objects), objects=objects)
    nothing = model.Executed(model.Test("//:t", 0, is_whole), bytes(index.offsets[-1]))
    write_trace(folder / "trace", summary, index.keys, [nothing])
    labels = [f"//:{name}" for name in sources if name != "main.cc"]
    attrs = json.dumps({"srcs": labels, "alwayslink": alwayslink}).encode()
    own = b'{"srcs": ["//:main.cc"], "deps": ["//:lib"]}'
    targets = (
        Target("//:lib", "cc_library", "", deps=tuple(labels), encoded_attrs=attrs),
        Target("//:t", "cc_test", "", deps=("//:lib", "//:main.cc"), encoded_attrs=own),
    )
    consumers = Consumers(Graph(folder, [Package("//", "BUILD", targets)]), lambda path: None)
    edit = classify("edited.cc", old.encode(), new.encode(), summary.names)
    assert edit.extent is not Extent.GRAPH
    return "//:t" in reached_by([edit], {}, Trace(folder / "trace"), consumers).tests


@pytest.mark.parametrize(
    ("without", "with_it"),
    [
        ("return 0", "return lib::Indirect()"),
        ("return 0", "return lib::Wrapped()"),
        ("return 0", "return THROUGH_MACRO"),
        ("return 0", "return Helper()"),
        ("return 0", "return lib::count"),
        ("return 0", "lib::Widget w; return 0"),
        ("return 0", "static lib::Shape s; lib::Shape *volatile p = &s; return p->Sides()"),
        ("return 0", "int Undeclared(); return Undeclared()"),
        ("return 0", "return token + 1"),
        ("return 0", "return lib::Next() + 1"),
        ("return 0", "return lib::kRed * lib::kRed"),
        ("return lib::Generic(1)", "return lib::Generic(token)"),
        ("return lib::Pick(1)", "return lib::Pick(1.0)"),
        ("return 0 && lib::Direct()", "return 1 && lib::Direct()"),
        ("return 0", "return 0; }\nint Added() { return lib::Indirect()"),
    ],
)
def test_a_function_that_never_runs_decides_how_a_program_starts(start, tmp_path, without, with_it):
    old, new = EDITED % without, EDITED % with_it
    assert (start(old), start(new)) == (0, 1)
    assert stays(tmp_path, old, new)
    assert stays(tmp_path, new, old)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_initializer_of_an_older_iostream_hides_no_other(tmp_path, compiler, level):
    stream = "namespace std { struct ios_base { struct Init { Init(); }; }; }\n"
    stream += "static std::ios_base::Init streams;\n"
    answers = []
    for more in ("", "int F(), x = F();", '[[gnu::constructor]] void G() { asm("nop"); }'):
        write_tree(tmp_path, {"a.cc": stream + more})
        subprocess.run([compiler, level, "-c", "a.cc"], cwd=tmp_path, check=True)
        answers.append(read_objects({0: [tmp_path / "a.o"]})[0].starts_up)
    assert answers == (
        [False, True, True] if (compiler, level) == ("clang", "-O0") else [None, None, True]
    )


@pytest.mark.parametrize(
    ("call", "expected"), [("lib::Indirect()", False), ("lib::Plain()", True), ("Used()", True)]
)
def test_a_reference_that_lasts_holds_an_initializer(tmp_path, call, expected):
    main = f'#include "lib.h"\nint Used();\nint main() {{ return {call}; }}\n'
    old, new = (EDITED_ALONE % f"return {x}" for x in ("lib::Direct()", "0"))
    assert stays(tmp_path, old, new, main=main) == expected


def test_edits_that_cannot_change_what_is_linked(tmp_path):
    old, harmless, pulling = (EDITED_ALONE % f"return {x}" for x in ("0", "1", "lib::Direct()"))
    assert not stays(tmp_path, old, harmless)
    assert not stays(tmp_path, old, pulling, alwayslink=True)
    assert not stays(tmp_path, old, pulling, is_whole=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("t.o -lliba -Wl,-no-as-needed -Wl,--push-state,-as-needed -lm -l:libstdc++.a", True),
        ("t.o bazel-out/k8/bin/liba.a", False),
        ("t.o -Wl,--start-lib a.o -Wl,--end-lib", False),
        ("-Wl,--as-needed t.o -lliba", False),
    ],
)
def test_the_arguments_of_a_link(tmp_path, arguments, expected):
    assert not links_whole_libraries(tmp_path, "//a:t")
    write_tree(tmp_path, {"k8/bin/a/t-0.params": arguments.replace(" ", "\n")})
    assert links_whole_libraries(tmp_path, "//a:t") == expected
