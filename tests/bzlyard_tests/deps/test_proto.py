from tests.bzlyard_tests.deps.linting import cc, edits, includes, py, report, rule, write


def proto(name, **attrs):
    return rule("proto_library", name, **{"srcs": [f"{name}.proto"], **attrs})


def test_imports(tmp_path):
    files = {
        "BUILD": proto("a") + proto("b") + proto("u", deps=[":b"]),
        "a.proto": "",
        "b.proto": "",
        "u.proto": "// import \"b.proto\";\nsyntax = 'proto3'; import public\n'a.proto';",
    }
    assert edits(tmp_path, files) == ["u +a", "u -b"]


def test_exports_and_libraries_without_sources_pass_files_on(tmp_path):
    build = (
        proto("a") + proto("all", srcs=[], deps=[":a"]) + proto("b", deps=[":a"], exports=[":a"])
    )
    build += proto("u", deps=[":all"]) + proto("v", deps=[":b"])
    texts = dict.fromkeys(("u.proto", "v.proto"), 'import "a.proto";')
    assert edits(tmp_path, {"BUILD": build, "a.proto": "", "b.proto": "", **texts}) == []


def test_a_module_under_another_name(tmp_path):
    public = ["//visibility:public"]
    files = {
        "MODULE.bazel": 'bazel_dep(name = "schemas", repo_name = "com_schemas")\n'
        'local_path_override(module_name = "schemas", path = "s")\n',
        "s/MODULE.bazel": 'module(name = "schemas")\n',
        "s/api/BUILD": proto("a", visibility=public) + proto("b", visibility=public),
        "s/api/a.proto": "",
        "s/api/b.proto": "",
        "BUILD": proto("u", deps=["@com_schemas//api:b"]),
        "u.proto": 'import "api/a.proto";',
    }
    assert edits(tmp_path, files) == ["u +@com_schemas//api:a", "u -@com_schemas//api:b"]


def test_generated_code_follows_import_prefixes(tmp_path):
    build = proto("a", srcs=["src/a.proto"], strip_import_prefix="src", import_prefix="api")
    build += rule("cc_proto_library", "a_cc", deps=[":a"]) + rule(
        "py_proto_library", "a_py", deps=[":a"]
    )
    files = {
        "p/BUILD": 'load("@protobuf//bazel:py_proto_library.bzl", "py_proto_library")\n'
        + (build + proto("u") + cc("c", srcs=["c.cc"]) + py("m")),
        "p/src/a.proto": "",
        "p/u.proto": 'import "api/a.proto";',
        "p/c.cc": includes("api/a.pb.h"),
        "p/m.py": "from api import a_pb2",
    }
    assert edits(tmp_path, files) == ["//p:c +//p:a_cc", "//p:m +//p:a_py", "//p:u +//p:a"]


def test_well_known_types_need_no_fetch(tmp_path):
    files = {
        "MODULE.bazel": 'bazel_dep(name = "protobuf", version = "29.3", repo_name = "pb")\n',
        "BUILD": proto("u", deps=["@pb//:any_proto"])
        + proto("v", deps=["@pb//:well_known_protos"]),
        **dict.fromkeys(("u.proto", "v.proto"), 'import "google/protobuf/duration.proto";'),
    }
    findings = report(write(tmp_path, files))["findings"]
    assert [(each["label"], each["code"], each["dep"]) for each in findings] == [
        ("//:u", "missing-dep", "@pb//:duration_proto"),
        ("//:u", "unused-dep", "@pb//:any_proto"),
    ]
