"""gRPC's code generators."""

_generate_cc = modelled_rule("_generate_cc", labels = ["plugin"])
py_grpc_library = modelled_rule("py_grpc_library")

def cc_grpc_library(name, srcs, deps, generate_mocks = False, grpc_only = False, **kwargs):
    """Without `grpc_only` it also compiles `srcs`, which are then .proto files."""
    for option in ("proto_only", "well_known_protos", "use_external", "allow_deprecated"):
        kwargs.pop(option, None)
    if not grpc_only:
        protos = [dep + "_only" for dep in deps]
        native.proto_library(name = name + "_only", srcs = srcs, deps = protos, **kwargs)
        native.cc_proto_library(name = name + "_cc_proto", deps = [name + "_only"], **kwargs)
        srcs, deps = [name + "_only"], deps + [name + "_cc_proto"]
    code = "_%s_grpc_codegen" % name
    _generate_cc(name = code, srcs = srcs, plugin = Label("//src/compiler:grpc_cpp_plugin"), generate_mocks = generate_mocks, **kwargs)
    native.cc_library(name = name, srcs = [code], hdrs = [code], deps = deps + [Label("//:grpc++_codegen_proto")], **kwargs)
