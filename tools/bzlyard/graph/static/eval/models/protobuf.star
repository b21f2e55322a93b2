"""Protocol Buffers, and rules_proto."""

cc_proto_library = native.cc_proto_library
java_lite_proto_library = native.java_lite_proto_library
java_proto_library = native.java_proto_library
proto_lang_toolchain = native.proto_lang_toolchain
proto_library = native.proto_library
py_proto_library = modelled_rule("py_proto_library")
ProtoInfo = provider()
