"""Seeded C++ and Python projects whose test needs a library that it does not import.

Each project lies in a folder of its own, so that one Bazel server can judge many. Beside the hidden
need, it has dependencies that are plainly unused.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Project:
    """In `files`, `rules` and `rc`, `@@` stands for the project's folder."""

    top: str
    need: str = ""
    files: dict[str, str] = field(default_factory=dict)
    rules: list[str] = field(default_factory=list)
    rc: str = ""
    test_options: list[str] = field(default_factory=list)
    is_linked_by_test: bool = True
    """False where another target has `:hidden` already."""
    plain: list[tuple[str, str]] = field(default_factory=list)
    """The target and the dependency of each removal that nothing speaks against."""

    def rule(self, kind: str, name: str, **attrs: object) -> None:
        arguments = "".join(f"    {key} = {value!r},\n" for key, value in attrs.items() if value)
        self.rules.append(f"{kind}(\n    name = {name!r},\n{arguments})\n")

    def cc(self, name: str, header: str, code: str = "", **attrs: object) -> None:
        self.files[f"{name}.h"] = f"#pragma once\n{header}\n"
        if code:
            self.files[f"{name}.cc"] = f'#include "@@/{name}.h"\n{code}\n'
        self.rule("cc_library", name, srcs=code and [f"{name}.cc"], hdrs=[f"{name}.h"], **attrs)

    def py(self, name: str, code: str, path: str = "", **attrs: object) -> None:
        self.files[path or f"{name}.py"] = f"{code}\n"
        self.rule("py_library", name, srcs=[path or f"{name}.py"], **attrs)

    def tree(self) -> dict[str, str]:
        files = {**self.files, "BUILD": "\n".join(self.rules)}
        return {f"{self.top}/{path}": text.replace("@@", self.top) for path, text in files.items()}


# Each makes `:api`, which the test uses through `check`, and `:hidden`, without which that fails.
def _cc_data(p: Project) -> None:
    p.files["table.txt"] = "1\n"
    p.cc("hidden", "int Rows();", data=["table.txt"])
    p.cc(
        "api",
        "int check();",
        '#include <stdio.h>\nint check() { return !fopen("@@/table.txt", "r"); }',
    )


def _cc_link_options(p: Project) -> None:
    p.cc("hidden", "int Rows();", linkopts=["-Wl,--wrap=getpid"])
    wrapper = 'extern "C" int getpid();\nextern "C" int __wrap_getpid() { return 0; }'
    p.cc("api", f"{wrapper}\ninline int check() {{ return getpid(); }}")


def _cc_static_initializer(p: Project) -> None:
    p.test_options = ["-Wl,--no-as-needed"]
    p.cc("api", "extern int count;\nint check();", "int count;\nint check() { return !count; }")
    code = (
        '#include "@@/api.h"\nnamespace {\nstruct Adder { Adder() { ++count; } };\nAdder adder;\n}'
    )
    p.cc("hidden", "int Rows();", code, deps=[":api"])


def _cc_implementation(p: Project) -> None:
    p.cc(
        "api",
        "struct Sink { int Flush(); };\ninline int check() { return Sink().Flush(); }",
    )
    p.cc(
        "hidden",
        "int Rows();",
        '#include "@@/api.h"\nint Sink::Flush() { return 0; }',
        deps=[":api"],
    )


def _cc_declared_by_hand(p: Project) -> None:
    p.cc("hidden", "int Zero();", "int Zero() { return 0; }")
    p.cc("inner", "int Inner();", "int Inner() {\n  int Zero();\n  return Zero();\n}")
    p.cc("api", '#include "@@/inner.h"\ninline int check() { return Inner(); }', deps=[":inner"])


def _cc_weak_symbol(p: Project) -> None:
    p.cc("hidden", "int Hook();", "int Hook() { return 0; }")
    p.cc(
        "api", "__attribute__((weak)) int Hook();\ninline int check() { return Hook ? Hook() : 1; }"
    )


def _cc_looked_up(p: Project) -> None:
    p.cc("hidden", 'extern "C" int plugin_entry();', "int plugin_entry() { return 0; }")
    code = '#include <dlfcn.h>\nint check() { return !dlsym(RTLD_DEFAULT, "plugin_entry"); }'
    p.cc("api", "int check();", code, linkopts=["-ldl"])


def _cc_defined_by_macro(p: Project) -> None:
    p.cc("hidden", "#define ZERO(name) int name##_value() { return 0; }", "ZERO(first)")
    p.cc("api", "int first_value();\ninline int check() { return first_value(); }")


def _cc_defined_in_fragment(p: Project) -> None:
    p.files["body.inc"] = "int Zero() { return 0; }\n"
    p.cc("hidden", "int Rows();", '#include "@@/body.inc"', textual_hdrs=["body.inc"])
    p.cc("api", "int Zero();\ninline int check() { return Zero(); }")


def _cc_pasted_name(p: Project) -> None:
    p.cc("hidden", "int first_value();", "int first_value() { return 0; }")
    macro = "#define CALL(name) int name##_value(); inline int check() { return name##_value(); }"
    p.cc("api", f"{macro}\nCALL(first)")


def _cc_generated_caller(p: Project) -> None:
    p.cc("hidden", "int Zero();", "int Zero() { return 0; }")
    p.rule(
        "genrule",
        "make",
        outs=["api.cc"],
        cmd="echo 'int Zero(); int check() { return Zero(); }' >$@",
    )
    p.files["api.h"] = "int check();\n"
    p.rule("cc_library", "api", srcs=["api.cc"], hdrs=["api.h"])


def _cc_search_path_in_rc(p: Project) -> None:
    p.rc = "build --per_file_copt=@@/.*@-I@@/inc\n"
    p.files["inc/own_@@.h"] = "inline int Zero() { return 0; }\n"
    p.rule("cc_library", "hidden", hdrs=["inc/own_@@.h".replace("@@", p.top)])
    p.cc(
        "api",
        '#include "own_@@.h"\ninline int check() { return Zero(); }',
        features=["-layering_check"],
    )


def _cc_constant(p: Project) -> None:
    p.cc("api", "extern const int kZero;\ninline int check() { return kZero; }")
    p.cc("hidden", "int Rows();", '#include "@@/api.h"\nconst int kZero = 0;', deps=[":api"])


def _cc_constant_in_c(p: Project) -> None:
    p.files |= {"hidden.h": "int rows(void);\n", "hidden.c": "const int zero = 0;\n"}
    p.rule("cc_library", "hidden", srcs=["hidden.c"], hdrs=["hidden.h"])
    p.cc("api", 'extern "C" const int zero;\ninline int check() { return zero; }')


def _cc_single_header_library(p: Project) -> None:
    body = "#ifdef API_IMPLEMENTATION\nint check() { return 0; }\n#endif"
    p.cc("api", f"int check();\n{body}")
    p.cc("hidden", "int Rows();", '#define API_IMPLEMENTATION\n#include "@@/api.h"', deps=[":api"])


def _cc_initializer_in_header(p: Project) -> None:
    p.test_options = ["-Wl,--no-as-needed"]
    p.files["adder.h"] = "extern int count;\nstatic int added = ++count;\n"
    code = "int count;\nint check() { return !count; }"
    p.cc("api", "int check();", code, textual_hdrs=["adder.h"])
    p.cc("hidden", "int Rows();", '#include "@@/adder.h"', deps=[":api"])


def _cc_inline_emitted_in_c(p: Project) -> None:
    p.files["zero.h"] = "inline int zero(void) { return 0; }\n"
    p.files["api.h"] = 'extern "C" int check();\n'
    p.files["api.c"] = '#include "@@/zero.h"\nint check(void) { return zero(); }\n'
    p.rule("cc_library", "api", srcs=["api.c"], hdrs=["api.h", "zero.h"])
    p.files["hidden.h"] = "int rows(void);\n"
    p.files["hidden.c"] = '#include "@@/zero.h"\nextern inline int zero(void);\n'
    p.rule("cc_library", "hidden", srcs=["hidden.c"], hdrs=["hidden.h"], deps=[":api"])


def _cc_renamed_by_macro(p: Project) -> None:
    p.cc("hidden", "#define Rows Zero\nint Rows();", "int Rows() { return 0; }")
    p.cc("api", "int Zero();\ninline int check() { return Zero(); }")


def _cc_renamed_by_option(p: Project) -> None:
    p.cc("hidden", "int Rows();", "int Rows() { return 0; }", local_defines=["Rows=Zero"])
    p.cc("api", "int Zero();\ninline int check() { return Zero(); }")


def _cc_name_made_by_macro(p: Project) -> None:
    p.cc("hidden", "#define own(name) lib_##name", "int own(zero)() { return 0; }")
    p.cc("api", "int lib_zero();\ninline int check() { return lib_zero(); }")


def _cc_instantiation(p: Project) -> None:
    p.cc("api", "template <class T> T Make();\ninline int check() { return Make<int>(); }")
    code = "template <class T> T Make() { return T(); }\ntemplate int Make<int>();"
    p.cc("hidden", "int Rows();", code)


def _cc_location(p: Project) -> None:
    p.cc("hidden", "int Rows();", "int Rows() { return 1; }")
    p.files["api.h"], p.files["api.cc"] = "int check();\n", "int check() { return 0; }\n"
    options = ["-DLIBRARIES='$(locations :hidden)'"]
    p.rule("cc_library", "api", srcs=["api.cc"], hdrs=["api.h"], copts=options, deps=[":hidden"])
    p.is_linked_by_test = False


def _cc_opened_by_name(p: Project) -> None:
    p.cc("hidden", "int Rows();", "int Rows() { return 1; }")
    p.test_options = ["-Wl,--no-as-needed"]
    code = '#include <dlfcn.h>\nint check() { return !dlopen("lib@@_Slibhidden.so", RTLD_NOW); }'
    p.cc("api", "int check();", code, linkopts=["-ldl"])


def _py_discovery(p: Project) -> None:
    p.py("hidden", "", "plugins/one.py")
    p.py("plugins", "X = 1", "plugins/__init__.py")
    check = "def check():\n    assert list(pkgutil.iter_modules(plugins.__path__))"
    p.py("api", f"import pkgutil\nfrom @@ import plugins\n{check}", deps=[":plugins"])


def _py_computed_import(p: Project) -> None:
    p.py("hidden", "", "drivers/disk.py")
    p.py(
        "api",
        "def check():\n    __import__('.'.join(['@@', 'drivers', 'disk']))",
    )


def _py_data(p: Project) -> None:
    p.files["table.txt"] = "1\n"
    p.py("hidden", "", data=["table.txt"])
    p.py("api", "def check():\n    open('@@/table.txt').close()")


def _py_source_as_data(p: Project) -> None:
    p.py("hidden", "", "settings.py")
    p.py("api", "def check():\n    open('@@/%s.py' % 'settings').close()")


def _py_pickle(p: Project) -> None:
    p.files["saved.pickle"] = "c@@.shapes\nBox\n."
    p.py("hidden", "class Box: pass", "shapes.py")
    p.py(
        "api",
        "import pickle\ndef check():\n    pickle.load(open('@@/saved.pickle', 'rb'))",
        data=["saved.pickle"],
    )


def _py_listed_folder(p: Project) -> None:
    p.py("hidden", "", "steps/first.py")
    p.py("api", "import os\ndef check():\n    assert 'steps' in os.listdir('@@')")


def _py_extended_path(p: Project) -> None:
    p.py("hidden", "", "vendored/extra_module.py")
    p.py(
        "api",
        "import sys\ndef check():\n    sys.path.append('@@/vendored')\n    import extra_module",
    )


def _py_namespace_package(p: Project) -> None:
    p.py("hidden", "", "drivers/disk.py")
    p.py("api", "def check():\n    import @@.drivers")


def _py_folder(p: Project) -> None:
    p.py("hidden", "", "steps/first.py")
    p.py("api", "import os\ndef check():\n    assert os.path.isdir('@@/steps')")


def _py_generated_script(p: Project) -> None:
    p.py("hidden", "", "task.py")
    p.rule("genrule", "make", outs=["run.sh"], cmd="echo 'test -f @@/task.py' >$@")
    code = "import os\ndef check():\n    assert not os.system('sh @@/run.sh')"
    p.py("api", code, data=["run.sh"])


def _py_path_in_bytes(p: Project) -> None:
    p.py("hidden", "", "task.py")
    p.py("api", "def check():\n    open(b'@@/task.py').close()")


def _py_computed_name(p: Project) -> None:
    p.py("hidden", "SIZE = 1", "disk_v2.py")
    check = "def check(version=2):\n    mock.patch(f'@@.disk_v{version}.SIZE').start()"
    p.py("api", f"from unittest import mock\n{check}")


def _py_computed_library(p: Project) -> None:
    p.files["libdisk.so"] = ""
    p.py("hidden", "", data=["libdisk.so"])
    p.py("api", "def check(name='disk'):\n    open(f'@@/lib{name}.so').close()")


def _py_search_path_for_data(p: Project) -> None:
    p.files["vendor/six.py"] = "\n"
    p.py("hidden", "", imports=["."])
    p.py("api", "def check():\n    import vendor.six", data=["vendor/six.py"])


def _py_location(p: Project) -> None:
    p.py("hidden", "", "task.py")
    p.py("api", "def check():\n    pass")
    p.files["run_test.py"] = "\n"
    p.rule(
        "py_test", "run_test", srcs=["run_test.py"], args=["$(location hidden)"], deps=["hidden"]
    )
    p.is_linked_by_test = False


NEEDS: dict[str, Callable[[Project], None]] = {
    name[1:]: make for name, make in globals().items() if name.startswith(("_cc_", "_py_"))
}


def generate(seed: int) -> Project:
    """The needs take turns. The seed chooses how the test comes by the hidden library."""
    draw, need = random.Random(seed), list(NEEDS)[seed % len(NEEDS)]
    project = Project(f"w{seed}", need)
    NEEDS[need](project)
    is_cc, dep = need.startswith("cc_"), ":hidden"
    for step in range(draw.randrange(3) * project.is_linked_by_test):
        if draw.random() < 0.4:
            project.rule("alias", f"via{step}", actual=dep)
        elif is_cc:
            project.cc(f"via{step}", "", deps=[dep])
        else:
            project.py(f"via{step}", "", deps=[dep])
        dep = f":via{step}"
    if is_cc:
        project.cc("idle", "int Idle();", draw.choice(["", "int Idle() { return 2; }"]))
        project.files["needs_test.cc"] = '#include "@@/api.h"\nint main() { return check(); }\n'
        project.files["plain.cc"] = "int main() { return 0; }\n"
    else:
        project.py("idle", "VALUE = 2")
        project.files["needs_test.py"] = "from @@ import api\napi.check()\n"
        project.files["plain.py"] = "assert 1 + 1 == 2\n"
    kind, ending = ("cc_test", ".cc") if is_cc else ("py_test", ".py")
    more = [":idle"] * draw.randrange(2)
    deps, options = [*[dep] * project.is_linked_by_test, ":api", *more], project.test_options
    project.rule(kind, "needs_test", srcs=[f"needs_test{ending}"], deps=deps, linkopts=options)
    kind = kind if draw.random() < 0.25 else kind.replace("test", "binary")
    project.rule(kind, "plain", srcs=[f"plain{ending}"], deps=[":idle"])
    project.plain = [(f"//{project.top}:plain", f"//{project.top}:idle")]
    project.files = {path.replace("@@", project.top): text for path, text in project.files.items()}
    return project


def workspace_files(projects: list[Project]) -> dict[str, str]:
    """One workspace that holds some projects."""
    files = {path: text for project in projects for path, text in project.tree().items()}
    rc = "".join(project.rc.replace("@@", project.top) for project in projects)
    return {**files, "MODULE.bazel": "", ".bazelrc": rc}
