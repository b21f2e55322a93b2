"""A small compiler whose tests all link all of it, and what each of them executes."""

BUILD = """\
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("@rules_python//python:defs.bzl", "py_library", "py_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

cc_library(
    name = "compiler",
    srcs = glob(["passes/*.cc"]),
    hdrs = glob(["passes/*.h"]),
)

[
    cc_test(name = name, srcs = [name + ".cc"], deps = [":compiler"])
    for name in ["fold_test", "table_test"]
]

cc_test(name = "sharded_test", srcs = ["sharded_test.cc"], shard_count = 2, deps = [":compiler"])

cc_binary(name = "opt", srcs = ["opt.cc"], deps = [":compiler"])

sh_test(name = "lit_test", srcs = ["lit.sh"], data = ["input.txt", ":opt"])

sh_test(name = "style_test", srcs = ["style.sh"], data = ["passes/style.cc"])

cc_library(name = "words", srcs = ["words.cc"])

cc_binary(name = "generator", srcs = ["generator.cc"], deps = [":words"])

genrule(name = "make", outs = ["made.h"], cmd = "$(location :generator) >$@",
        tools = [":generator"])

cc_test(name = "made_test", srcs = ["made.h", "made_test.cc"], deps = [":compiler", ":words"])

py_library(
    name = "front",
    srcs = ["front/lexer.py", "front/printer.py"],
    imports = ["front"],
)

[
    py_test(name = name, srcs = [name + ".py"], deps = [":front"])
    for name in ["lexer_test", "printer_test"]
]
"""

FILES = {
    ".gitignore": "trace*\n",
    "BUILD": BUILD,
    "passes/fold.h": "int Fold(int x);\ninline int Twice(int x) { return 2 * x; }\n",
    "passes/fold.cc": """\
#include "passes/fold.h"
static int bias = 0;
template <class T> T Same(T x) { return x; }
int Fold(int x) { return Same(Twice(x)) + bias; }
int Unused() { return 7; }
""",
    "passes/pass.h": """\
class Pass {
 public:
  virtual ~Pass() {}
  virtual int Cost() { return 1; }
};
class Inliner : public Pass {
 public:
  int depth = 3;
};
int Inline();
int Hoist();
""",
    "passes/inline.cc": """\
#include "passes/pass.h"
int Inline() { Pass *pass = new Inliner; int cost = pass->Cost(); delete pass; return cost; }
int Hoist() { return 5; }
""",
    "passes/options.cc": """\
#include <stdlib.h>
static int parsed = getenv("STRICT") ? (exit(1), 1) : 0;
int Option() { return parsed; }
""",
    "passes/table.cc": "int widths[] = {8, 16};\n",
    "passes/style.cc": "int Styled() { return 0; }\n",
    "fold_test.cc": '#include "passes/fold.h"\nint main() { return Fold(2) != 4; }\n',
    "table_test.cc": "extern int widths[];\nint main() { return widths[0] != 8; }\n",
    "sharded_test.cc": """\
#include <stdio.h>
#include <stdlib.h>
int Fold(int), Hoist();
int main() {
  fclose(fopen(getenv("TEST_SHARD_STATUS_FILE"), "w"));
  return atoi(getenv("TEST_SHARD_INDEX")) ? Hoist() != 5 : Fold(0);
}
""",
    "opt.cc": "int Inline();\nint main() { return Inline() != 1; }\n",
    "lit.sh": "#!/bin/sh\ngrep -q func input.txt && env -u LD_PRELOAD STRICT=1 ./opt\n",
    "input.txt": "func\n",
    "style.sh": "#!/bin/sh\ngrep -q 'return 0' passes/style.cc\n",
    "words.cc": 'const char *Word() { return "#define MADE 0"; }\n',
    "generator.cc": "#include <stdio.h>\nconst char *Word();\nint main() { puts(Word()); }\n",
    "made_test.cc": '#include "made.h"\nint main() { return MADE; }\n',
    "front/lexer.py": "LIMIT = 2\n\n\ndef lex(text):\n    return text.split()[:LIMIT]\n",
    "front/printer.py": """\
import lexer


class Printer:
    def show(self, words):
        return " ".join(words)
""",
    "lexer_test.py": """\
import inspect, lexer

assert "TODO" not in inspect.getsource(lexer)
assert lexer.lex("a b c") == ["a", "b"]
""",
    "printer_test.py": "import printer\n\nassert printer.Printer().show('ab') == 'a b'\n",
}
LINKING = {"fold_test", "lit_test", "made_test", "sharded_test", "table_test"}
"""The tests that depend on the C++ library."""
