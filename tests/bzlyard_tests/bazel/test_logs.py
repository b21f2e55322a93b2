import pytest

from bzlyard.bazel.logs import skipped_cases

_GTEST_SKIP = '<testcase status="run" result="skipped"><skipped message="no GPU"/></testcase>'
_GTEST_DISABLED = '<testcase status="notrun" result="suppressed"/>'
_PYTEST_SKIP = '<testcase name="a"><skipped type="pytest.skip">why</skipped></testcase>'
_RAN = '<testcase status="run" result="completed"/>'


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        (_GTEST_SKIP + _GTEST_DISABLED + _PYTEST_SKIP, 3),
        (_GTEST_SKIP + _RAN, None),
        (_RAN + _GTEST_SKIP, None),
        ("", 0),
        (_GTEST_SKIP + "<cut", None),
    ],
)
def test_skipped_cases(tmp_path, cases, expected):
    path = tmp_path / "test.xml"
    path.write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
    assert skipped_cases(path.as_uri()) == expected
    assert skipped_cases("bytestream://cache/blobs/0") is None
