import pytest

from bzlyard.deps.languages.cpp.outline import outline_of


def outline(text):
    return outline_of(text.encode())


@pytest.mark.parametrize(
    ("text", "defined"),
    [
        ("int f(int x) { if (x) { return 1; } return 0; }", ["f"]),
        (
            "namespace a::b {\nstd::vector<std::pair<int, int>> C::m() const { return {}; }\n}",
            ["C::m"],
        ),
        ("C::C(int x) : a_{x}, b_{2} {}\nC::~C() = default;", ["C::C"]),
        ('extern "C" {\nint counter = 3;\nconst char* name = "};";\n}', ["counter", "name"]),
        ("namespace {\nint hidden() { return 0; }\n}\nstatic void too() {}", []),
        (
            "constexpr int kSize = Size();\nconst int kLocal = 2;\nextern const int kOut = 1;",
            ["kOut"],
        ),
        ("bool operator==(const A& a, const A& b) { return true; }", ["operator"]),
        ("template class Box<int>;\ntemplate int f<int>(int);", ["Box", "f"]),
        ("int (*hook)(int) = nullptr;", ["hook"]),
        (
            "LIB_NAMESPACE_BEGIN\n[[nodiscard]] auto f() -> int { return 1; }\nLIB_NAMESPACE_END",
            ["f"],
        ),
        ("template <typename T = int>\nT f(T x = T()) { return x; }", ["f"]),
        ("// int f() {}\n#define G int g() {}\nenum class E : int { kA };\nusing T = int;", []),
    ],
)
def test_definitions_that_do_nothing_by_themselves(text, defined):
    found = outline(text)
    assert sorted("::".join(symbol) for symbol in found.defined) == defined
    assert not found.runs_by_itself
    assert not found.is_partial


@pytest.mark.parametrize(
    "text",
    [
        "static bool done = Register(1);",
        "namespace {\nconst int kId = [] { return 1; }();\n}",
        'static Registrar registrar("x");',
        "Registrar registrar(kName);",
        "Registrar<int> registrar;",
        "static Registrar registrar{1};",
        "struct Init { Init() {} } init;",
        "static auto* thing = new Thing;",
        "int id = ++counter;",
        "DEFINE_PLUGIN(x);",
        "DEFINE_PLUGIN(x)\nint f() { return 0; }",
        "TEST(A, B) {}",
        "__attribute__((constructor)) static void start() {}",
        "[[gnu::constructor]] void start() {}",
        "int main() {}",
    ],
)
def test_code_that_runs_by_itself(text):
    assert outline(text).runs_by_itself


@pytest.mark.parametrize(
    "text",
    [
        '#include "table.inc"\n',
        "#if A\nvoid f() {\n#else\nvoid g() {\n#endif\n}",
        "static Registrar registrar(Name);",
        "struct A { static inline int id = Register(); };",
        "PLUGIN_MACRO\nint f() { return 0; }",
        "int a, b;",
        "REGISTER_BACKEND;",
        "{" * 20_000,
        "(" * 20_000,
    ],
)
def test_what_cannot_be_read_is_never_taken_for_harmless(text):
    found = outline(text)
    assert found.is_partial or found.runs_by_itself


def test_declarations():
    found = outline(
        "void f(int, const char* s = );\nextern int n;\nclass C final : public B {\n void m();\n};"
    )
    assert (found.declared, found.types, found.defined) == ({"f", "n"}, {"C"}, set())
