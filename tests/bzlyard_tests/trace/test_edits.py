"""How far each kind of edit reaches."""

import sys

import pytest

from bzlyard.trace.edits import Extent, classify
from bzlyard.trace.index import FunctionIndex

OTHERS = {
    "lib/macros.h": "#define HERE __LINE__\n#define CHECK(x) Fail(x, HERE)\n",
    "lib/auto.h": """\
template <class T> struct Auto { static inline bool done = Register<T>(); };
template <class T> void Enrol() { (void)Auto<T>::done; }
struct Enrolled : Auto<Enrolled> {};
using AutoInt = Auto<int>;
typedef Auto<char> AutoChar;
Auto<long> MakeAuto();
""",
    "lib/shared.h": "extern const int kShared;\n",
    "lib/declare.h": "#define DECLARE(name) extern const int name\nDECLARE(kDeclared);\n",
    "lib/log.h": "struct L { void Log(int a, Where at = std::source_location::current()); };\n",
    "lib/quiet.h": "struct Q { int Quiet() __attribute__((no_instrument_function)); };\n",
    "lib/enrol.h": "#define ENROL(T) static inline bool done = Register<T>()\n",
    "lib/wrap.h": "#define WRAP(T) FOREIGN_REGISTER(T)\n#define PLAIN(x) DCHECK(x)\n",
    "lib/weak.cc": "__attribute__((weak)) int Hook() { return 0; }\n",
}


def reach(old, new, path="lib/a.cc"):
    """The names of the edited functions, or the extent if it is wider."""
    sources = OTHERS | {path: old}
    names = FunctionIndex(sources, lambda name: sources[name].encode(), {"q.cc", "q.py"}).names
    edit = classify(path, old.encode(), new.encode(), names)
    assert bool(edit.why) == (edit.extent is not Extent.FUNCTIONS)
    return [f.name for f in edit.functions] if edit.extent is Extent.FUNCTIONS else edit.extent


def sides(text):
    """`«old|new»` marks the edit."""
    before, _, rest = text.partition("«")
    edit, _, after = rest.partition("»")
    return [before + side + after for side in edit.split("|")]


F = "int F() { return 1; }\n"
FILE, GRAPH = Extent.FILE, Extent.GRAPH


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (F + "namespace a::b { int G() { return «1|2»; } }", ["a::b::G"]),
        ("struct S { S() : x(«1|2») {} int M() const { return x; } int x; };", ["S::S"]),
        ("struct S { struct T { int M() { return «1|2»; } }; };", ["S::T::M"]),
        ("S::~S() { «A|B»(); }", ["S::~S"]),
        ("bool operator==(A a, A b) { return «1|0»; }", ["operator=="]),
        ("int G(int) { return 1; }\nint G(char) { return «1|2»; }", ["G"]),
        ("#if A\nint G() { return 1; }\n#else\nint G() { return «1|2»; }\n#endif", ["G"]),
        ("void G() {\n#if «A|B»\n  H();\n#endif\n}", ["G"]),
        ("void G() ABSL_LOCKS_EXCLUDED(mu) { ASSIGN_OR_RETURN(auto x, «1|2»); }", ["G"]),
        ('const char *G() { return R"x(}// «a|b»)x"; }', ["G"]),
        ('const char *G() { return "«a b|a  b»"; }', ["G"]),
        (
            "Or<A*> G() { ASSIGN_OR_RETURN(std::string n, N()); ASSIGN_OR_RETURN(a::P * p, P(n));"
            " return «1|2»; }\nstatic Registrar r;\n" + F,
            ["G"],
        ),
        ("int G(Options o = {}, int x = 0) { return «1|2»; }", ["G"]),
        ("void G() {\n#if A\n  if (a) return; else\n#endif\n  «H|I»();\n}", ["G"]),
        ("static Registrar r(F);\nint G() { return «1|2»; }", ["G"]),
        ("«|// A comment.\n»" + F, []),
        ("int G() { /* «a|b» */ return 1'0; }", []),
        ("«|\ufeff»" + F, []),
        ("int G() {«\n|\r\n»return 1; }", []),
        ("void G() { // «|\\»\n H();\n}", ["G"]),
        # Line numbers are values too.
        ("«|\n»" + F + "int G() { return __LINE__; }", ["G"]),
        ("«|\n»" + F + "void G() { CHECK(1); }", ["G"]),
        ("«|\n»" + F + "void G(L l) { l.Log(1); }", ["G"]),
        ("«|\n»static const int kAt = __LINE__;", GRAPH),
        ("«|\n»" + F + "void G() { FOREIGN(1); }", ["G"]),
        ("«|\n»" + F + "void G() { PLAIN(1); VLOG(1) << 2; }", []),
        # What only this file's code can see.
        ("static int limit = «1|2»;\n" + F, FILE),
        ("namespace a { constexpr int kLimit = «1|2»; }\n" + F, FILE),
        ("namespace { const int kTable[] = {1, «2|3»}; }\n" + F, FILE),
        ("struct S { int a; «|int b;» };\n" + F, FILE),
        ("struct S : B { «|int M() override { return 1; }» };", FILE),
        ("«|static int F(char) { return 2; }»\n" + F, FILE),
        ("int F(int x = «1|2») { return x; }", FILE),
        ("#define LIMIT «1|2»\n" + F, FILE),
        ("#define A«(x)| (x)» x\n" + F, FILE),
        ("«|#include <map>\n»" + F, FILE),
        ("enum E { «A, B|B, A» };", FILE),
        ("template <class T> T G(T x) { return x + «1|2»; }", FILE),
        ("template <class T> struct S { int M() { return «1|2»; } };", FILE),
        ("template <class T, If<T>* = nullptr> T G(T «a|b»);", FILE),
        ("constexpr int G() { return «1|2»; }", FILE),
        ("auto G() { return «1|1.0»; }", FILE),
        ("#if «A|B»\n" + F + "#endif", FILE),
        ("int G() { return 1; };\n#define A «1|2»", FILE),
        ("#if A\n#error No\n#endif\n#define B «1|2»", FILE),
        ("S::S() = default;\nS::~S() = default;\nT::~T() {}\n#define A «1|2»", FILE),
        # What reaches tests that execute nothing of the file.
        ("int table[] = {1, «2|3»};", GRAPH),
        ("const int kShared = «1|2»;", GRAPH),
        ("const int kDeclared = «1|2»;", GRAPH),
        ('extern "C" const int kPluginVersion = «1|2»;', GRAPH),
        ("namespace my_namespace { int limit = «1|2»; }", GRAPH),
        ("S::~S() «= default;|{ Flush(); }»", GRAPH),
        ("void G() {\n#if A\n}\nint x = «1|2»;\nvoid H() {\n#endif\n}", GRAPH),
        ("const int S::kMember = «1|2»;", GRAPH),
        ('const char *name = "«a|b»";', GRAPH),
        ("static const int kOwn = «1|2»;\nextern const int kOther = kOwn;", GRAPH),
        (F + "«|static int once = F();»", GRAPH),
        (F + "«|static Registrar r;»", GRAPH),
        (F + "«|Registrar r(kName);»", GRAPH),
        (F + "«|REGISTER(F);»", GRAPH),
        ("#define NAME «1|2»\nREGISTER(NAME);", GRAPH),
        ("struct S { «|static inline int once = F();» };", GRAPH),
        ("«|__attribute__((constructor))» void G() {}", GRAPH),
        ("void G() { «|Enrol<int>();» }", GRAPH),
        ("void G() { «|Enrolled e;» }", GRAPH),
        ("void G() { «|(void)AutoInt::done;» }", GRAPH),
        ("void G() { «|(void)AutoChar::done;» }", GRAPH),
        ("void G() { «|(void)MakeAuto().done;» }", GRAPH),
        ("void G(Auto<short> a) { «|(void)a.done;» }", GRAPH),
        ("void G() { «|FOREIGN_REGISTER(S);» }", GRAPH),
        ("template <class T> void G() { «|FOREIGN_REGISTER(T);» }", GRAPH),
        ("struct S { «|FOREIGN_DECLARE(S);» };", GRAPH),
        ("struct S { int a ABSL_GUARDED_BY(«mu|nu»); };", FILE),
        ("int CRC32(int x) { return «1|2»; }", ["CRC32"]),
        ("struct S { int F16(int) { return 0; } };\nint G(S s) { return s.F16(«1|2»); }", ["G"]),
        ("void G() { WRAP(«S|T»); }", GRAPH),
        ("void G() { «|FOREIGN_SET_UP;» }", GRAPH),
        ("void G() { FOREIGN(S); «A|B»(); «|CHECK_EQ(a, b);» }", ["G"]),
        ('void G() { «|asm(".pushsection .init_array");» }', GRAPH),
        ("void G() {\n«|#define F G\n»}\n" + F, GRAPH),
        ("«|int Hook() { return 1; }»", GRAPH),
        ("struct S { «|ENROL(S);» };", GRAPH),
        ("«|template <> int Size<int>() { return 1; }»", GRAPH),
        ("«|int rand() { return 4; }»", GRAPH),
        ("«|void *operator new(size_t) { return 0; }»", GRAPH),
        ("__global__ void Kernel() { x = «1|2»; }", GRAPH),
        ("DEVICE_INLINE int G() { return «1|2»; }", GRAPH),
        ("__attribute__((no_instrument_function)) int G() { return «1|2»; }", GRAPH),
        ("int Q::Quiet() { return «1|2»; }", GRAPH),
        ("S::~S() {«| Flush(); »}", GRAPH),
        ("TEST(A, B) { «A|B»(); }", GRAPH),
        ("class EXPORTED S { int «a|b»; };", GRAPH),
        ('#define X «1|2»\n#include "ops.inc"', GRAPH),
        ('#line 7 "a.y"\nint G() { return «1|2»; }', GRAPH),
        ("int G() { return 1; «}|»\n" + F, GRAPH),
        ("«|»" + F, GRAPH),
    ],
)
def test_cpp(text, expected):
    assert reach(*sides(text)) == expected


@pytest.mark.parametrize(("name", "text"), [("q.cc", F), ("q.py", "def f(): pass")])
def test_every_line_matters_in_a_file_whose_lines_are_quoted(name, text):
    assert reach(text, "\n" + text, path=f"lib/{name}") == FILE


def test_a_constant_of_c_is_not_private():
    assert reach(*sides("const int limit = «1|2»;"), path="lib/a.c") == GRAPH


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def f(): return 1\ndef g(): return «1|2»", ["g"]),
        ("class A:\n  class B:\n    async def m(self): return «1|2»", ["A.B.m"]),
        ("def f():\n  def inner(): return «1|2»", ["f"]),
        ("try:\n  def f(): return 1\nexcept E:\n  def f(): return «1|2»", ["f"]),
        ("def f():\n  def inner(): «return|yield»", ["f"]),
        ("«|# A comment.\r\n»def f(): return 1", []),
        ("def f(): return «1|1.0»", ["f"]),
        ("«|\n»def f(): return sys._getframe().f_lineno", FILE),
        ("def f(x): return f\"{x['«a|b»']}\\n\"", ["f"]),
        # An older or a stricter Python would not import these.
        ("def f(x):\n  «pass|match x:\n    case 1: pass»", FILE),
        ("def f(x): return x «==|is» 1", FILE),
        ('def f(x): return f"{x[«0|"a"»]}"', FILE if sys.version_info >= (3, 12) else GRAPH),
        ("LIMIT = «1|2»", FILE),
        ("f = lambda: «1|2»", FILE),
        ("def f(x=«1|2»): pass", FILE),
        ("«|@cache\n»def f(): pass", FILE),
        ("def f():\n  '«a|b»'", FILE),
        ("def f(): «return|yield» 1", FILE),
        ("class A:\n  x = 1«|\n  def __len__(self): return 0»", FILE),
        ("#!/usr/bin/«python3|false»\n", FILE),
        ("def f(): return «1|(»", GRAPH),
        ("def f(): «pass|nonlocal x»", GRAPH),
    ],
)
def test_python(text, expected):
    assert reach(*sides(text), path="lib/a.py") == expected
