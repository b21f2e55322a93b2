"""The tracer around real programs, started as Bazel starts them."""

import os
import shlex
import socket
import subprocess
import sys

import pytest

from bzlyard.bazel.flags import last_value
from bzlyard.trace import model
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.record.logs import read_logs
from bzlyard.trace.record.recorder import recording_flags
from tests.support.trees import write_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tracer needs Linux")

SOURCES = {
    "lib/inline.h": """\
inline int Left(int x) { return x + 1; }
inline int Right(int x) { return x + 1; }
struct Shape {
  Shape() : sides(3) {}
  virtual int Sides() { return sides; }
  int sides;
};
""",
    "lib/plugin.cc": 'extern "C" int Plugin() { return 0; }\n',
    "lib/other.cc": 'extern "C" int Plugin() { return 0; }\n',
    "lib/tool.cc": """\
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include "lib/inline.h"
namespace {
struct Hidden { int Zero() { return 0; } };
int Constant() { return Hidden().Zero(); }
}
static void *InThread(void *) { return nullptr; }
static void Crash() { _exit(0); }
static int Load(const char *name) {
  void *library = dlopen(name, RTLD_NOW);
  return ((int (*)())dlsym(library, "Plugin"))() + dlclose(library);
}
int main(int count, char **words) {
  pthread_t thread;
  char *nothing[] = {nullptr};
  switch (words[1][0]) {
    case 'b':
      for (int i = 0; i < 2; i++) count += words[1][i] == 'b' ? Left(i) : Right(i);
      return Constant();
    case 's': return Shape().Sides() - 3;
    case 't': pthread_create(&thread, nullptr, InThread, nullptr); pthread_join(thread, nullptr);
    case 'c': Crash();
    case 'e': return execle(words[0], words[0], "s", nullptr, nothing);
    case 'l': return Load("./plugin.so") + Load("./other.so");
    case 'y': clearenv(); return system("true");
  }
}
static int started = getpid();
int LastInFile() { return started; }
""",
    "app/words.py": '''\
"""Words."""
import functools

def at_import():
    return 1

ONE = at_import()

@functools.cache
def documented():
    """Stays a docstring."""
    return 2

class Box:
    def method(self):
        return lambda: 3

def never():
    return 4
''',
    "app/late.py": "class Late:\n    def __del__(self):\n        pass\n\nlate = Late()\n",
    "app/main.py": """\
import sys

def used():
    import words
    assert words.documented() == 2 and words.documented.__doc__ == "Stays a docstring."

def unused():
    pass

if __name__ == "__main__":
    used()
    sys.exit(int(sys.argv[1]) if sys.argv[1:] else None)
""",
}


@pytest.fixture(scope="module")
def flags():
    return recording_flags([])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = write_tree(tmp_path_factory.mktemp("execroot"), SOURCES)
    (folder / "bazel-out/k8/bin").mkdir(parents=True)
    return folder


@pytest.fixture(scope="module")
def build(root, flags):
    instrument = last_value(flags, "per_file_copt").partition("@")[2].split(",")

    def compile_one(compiler, source, output, *options):
        command = [compiler, "-I.", "-fPIC", *instrument, *options, source, "-ldl", "-lpthread"]
        output = f"bazel-out/k8/bin/{output}"
        subprocess.run([*command, "-lstdc++", "-o", output], cwd=root, check=True)

    return compile_one


@pytest.fixture(scope="module")
def trace(root, flags, tmp_path_factory):
    """Runs a shell command. Returns the names of the functions that ran, or why it has no trace."""
    index = FunctionIndex(SOURCES, lambda path: (root / path).read_bytes())
    names = []
    for file, keys in zip(index.files, index.keys, strict=True):
        names += [file.path, *(key.partition("\t")[0] for key in keys)]

    def run(command, code=0):
        folder = root / "bazel-out/k8/testlogs" / tmp_path_factory.mktemp("test").name
        (folder / "test.outputs").mkdir(parents=True)
        name, _, payload = last_value(flags, "test_env").partition("=")
        env = {name: payload, "TEST_UNDECLARED_OUTPUTS_DIR": str(folder / "test.outputs")}
        env |= {"PATH": os.environ["PATH"], "APP": str(root / "app"), "PYTHON": sys.executable}
        argv = [*shlex.split(last_value(flags, "run_under")), "sh", "-c", command]
        done = subprocess.run(argv, cwd=root / "bazel-out/k8/bin", env=env, capture_output=True)
        assert (done.returncode, done.stderr) == (code, b"")
        untraced = {}
        for _, ran in read_logs({model.Test("//:t"): [folder]}, index, untraced):
            return {name for name, flag in zip(names, ran, strict=True) if flag}
        return untraced["//:t"]

    return run


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_cpp_functions(build, trace, compiler, level):
    build(compiler, "lib/tool.cc", "tool", level)
    main, header = {"lib/tool.cc", "main"}, {"lib/inline.h"}
    assert trace("./tool both") == main | header | {"Left", "Right", "Constant", "Hidden::Zero"}
    assert trace("./tool thread") == main | {"InThread", "Crash"}
    assert trace("./tool exec") == main | header | {"Shape::Shape", "Shape::Sides"}


def test_libraries_that_take_turns_at_one_address(build, trace):
    build("gcc", "lib/tool.cc", "tool")
    build("gcc", "lib/plugin.cc", "plugin.so", "-shared")
    build("gcc", "lib/other.cc", "other.so", "-shared")
    build("gcc", "lib/tool.cc", "renamed", "-fdebug-prefix-map=lib=elsewhere")
    assert "Crash" in trace("./renamed crash")
    assert trace("./tool load") >= {"lib/plugin.cc", "lib/other.cc"}
    assert trace("./tool crash; exit 7", code=7) == {"lib/tool.cc", "main", "Crash"}
    assert trace("./tool y") == "one of its processes could not be followed"
    assert trace("cat plugin.so >/dev/null") == "it reads plugin.so as data"


def test_programs_that_cannot_be_followed(build, trace, root):
    build("gcc", "lib/tool.cc", "stripped", "-s")
    assert trace("./stripped both") == "stripped is stripped, or not among Bazel's outputs"
    write_tree(root, {"lib/main.c": "int main() { return 0; }"})
    build("gcc", "lib/main.c", "static", "-static")
    subprocess.run(["gcc", "lib/main.c", "-o", "bazel-out/k8/bin/plain"], cwd=root, check=True)
    assert trace("./plain") == "plain was built without the tracer's calls"
    assert trace("PATH=.:$PATH env static") == "it runs static, which is linked statically"


def test_programs_that_pass_by_the_library(trace, root):
    note = r".section .note.go.buildid,\"a\",@note\n.long 4,0,4\n.asciz \"Go\"\n.byte 0\n.text"
    write_tree(root, {"go.c": f'asm("{note}"); int main() {{}}', "su.c": "int main() {}"})
    for name in ("go", "su"):
        subprocess.run(["gcc", f"{name}.c", "-o", name], cwd=root, check=True)
    (root / "su").chmod(0o4755)
    assert trace("$APP/../go") == "it runs go, which is written in Go"
    assert trace("$APP/../su") == "it runs su, which changes its user"


def test_only_a_server_of_the_test_is_followed(trace):
    def python(code):
        return trace(f"$PYTHON -S -c 'from socket import *; {code}'")

    assert python('s = create_server(("127.0.0.1", 0)); socket().connect(s.getsockname())') == set()
    own = 's = socket(AF_UNIX); s.bind(""); s.listen(); socket(AF_UNIX).connect(s.getsockname())'
    assert python(own) == set()
    with socket.create_server(("127.0.0.1", 0)) as daemon:
        port = daemon.getsockname()[1]
        why = python(f'socket().connect(("127.0.0.1", {port}))')
    assert why == f"it connects to port {port} of 127.0.0.1, a server that it did not start"


def test_a_linker_that_folds_identical_functions(build, trace):
    build("clang", "lib/tool.cc", "folded", "-fuse-ld=gold", "-Wl,--icf=all")
    assert trace("./folded both") == "functions of folded share code; avoid --icf=all"
    assert "--linkopt=-Wl,--icf=none" in recording_flags(["--linkopt=-Wl,--icf=all"])


IMPORTED = {"app/words.py", "at_import"}
WHOLE = IMPORTED | {"documented", "Box.method", "never"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("env -i $PYTHON $APP/main.py", IMPORTED | {"app/main.py", "used", "documented"}),
        ("cd $APP; $PYTHON -m main", IMPORTED | {"app/main.py", "used", "documented"}),
        (
            'cd $APP; $PYTHON -c \'import runpy; runpy.run_path("main.py", run_name="__main__")\'',
            IMPORTED | {"app/main.py", "used", "documented"},
        ),
        (
            "cd $APP; $PYTHON -c 'import _thread as t, words; done = t.allocate_lock(); "
            "done.acquire(); "
            "t.start_new_thread(lambda: (words.Box().method(), done.release()), ());"
            "done.acquire()'",
            IMPORTED | {"Box.method"},
        ),
        ("cd $APP; $PYTHON -c 'import late'", {"app/late.py", "Late.__del__"}),
        ("cd $APP; $PYTHON -E -c 'import words'", WHOLE),
        ("cd $APP; $PYTHON -c 'import inspect, words; inspect.getsource(words.Box)'", WHOLE),
        ("grep -q never $APP/words.py", WHOLE),
        ("grep -q Plugin $APP/../lib/plugin.cc", {"lib/plugin.cc", "Plugin"}),
    ],
)
def test_python_functions(trace, command, expected):
    assert trace(command) == expected


def test_python_behaves_as_without_the_tracer(trace, root):
    assert "used" in trace("$PYTHON $APP/main.py 5", code=5)
    write_tree(root, {"site/sitecustomize.py": "import builtins; builtins.MARK = 1"})
    assert trace("PYTHONPATH=$PYTHONPATH:$APP/../site $PYTHON -c MARK") == set()


def test_an_existing_wrapper_stays_outermost():
    wrapper = last_value(recording_flags(["--run_under=//tools:gpus --one"]), "run_under")
    assert shlex.split(wrapper)[:4] == ["//tools:gpus", "--one", "/usr/bin/env", "bash"]
