"""rules_cc."""

cc_binary = native.cc_binary
cc_import = native.cc_import
cc_library = native.cc_library
cc_proto_library = native.cc_proto_library
cc_shared_library = native.cc_shared_library
cc_static_library = native.cc_static_library
cc_test = native.cc_test
cc_toolchain = native.cc_toolchain
cc_toolchain_suite = native.cc_toolchain_suite
objc_import = native.objc_import
objc_library = native.objc_library
CcInfo = provider()
cc_common = struct(CcToolchainInfo = provider())
CC_TOOLCHAIN_TYPE = "@bazel_tools//tools/cpp:toolchain_type"

def use_cc_toolchain(mandatory = False):
    return [config_common.toolchain_type(CC_TOOLCHAIN_TYPE, mandatory = mandatory)]
