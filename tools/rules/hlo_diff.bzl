"""Makes a differential test of each HLO file."""

load("//tools/rules/private:hlo_diff.bzl", _hlo_diff_test_suite = "hlo_diff_test_suite")

hlo_diff_test_suite = _hlo_diff_test_suite
