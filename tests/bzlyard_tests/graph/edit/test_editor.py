import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bzlyard.base.errors import UserError
from bzlyard.graph.edit.lists import add_argument, add_strings, comments_of, remove_items
from bzlyard.graph.edit.source import Edit, Source, quote


def first(source, kind):
    return next(node for node in ast.walk(source.tree) if isinstance(node, kind))


def added(text, *values):
    source = Source("BUILD", text.encode())
    return source.apply(add_strings(source, first(source, ast.List), values)).text


def removed(text, *values):
    source = Source("BUILD", text.encode())
    node = first(source, ast.List)
    gone = [item for item in node.elts if item.value in values]
    return source.apply(remove_items(source, node, gone)).text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = []", 'x = [":b"]'),
        ("x = ['//a']", "x = [\n    ':b',\n    '//a',\n]"),
        ('x = [\n  ":a"  # why\n]', 'x = [\n  ":a",  # why\n  ":b",\n]'),
        ('x = [\n  # about c\n  ":c",\n]', 'x = [\n  ":b",\n  # about c\n  ":c",\n]'),
        ('x = [\n  # keep sorted\n  ":c",\n]', 'x = [\n  # keep sorted\n  ":b",\n  ":c",\n]'),
        ('x = [":a",\n     ":c"]', 'x = [":a", ":b",\n     ":c"]'),
        ("x = [\n    # none\n]", 'x = [\n    # none\n    ":b",\n]'),
    ],
)
def test_adds_in_sorted_position(before, after):
    assert added(before, ":b") == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('x = ["b"]', "x = []"),
        ('x = ["a", "b"]', 'x = ["a"]'),
        ('x = ["b", "c"]', 'x = ["c"]'),
        ('x = [\n    "b",\n]', "x = []"),
        ('x = [\n    # stays\n    "b",  # goes\n    "c",\n]', 'x = [\n    # stays\n    "c",\n]'),
        ('x = ["a", ("b"),  # stays\n  "c"]', 'x = ["a",  # stays\n  "c"]'),
    ],
)
def test_removes(before, after):
    assert removed(before, "b") == after


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_keeps_encoding_and_line_ends(encoding, newline):
    def encoded(text):
        return text.replace("\n", newline).encode(encoding)

    source = Source("BUILD", encoded("f('é', 'old', [\n\t':a',\n])"))
    edits = [Edit(*source.span(first(source, ast.Call).args[1]), quote("it's", "'"))]
    edits += add_strings(source, first(source, ast.List), [":b"])
    assert source.apply(edits).data == encoded("f('é', 'it\\'s', [\n\t':a',\n\t':b',\n])")


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("latin-1", 2)])
def test_refuses_other_encodings(encoding, line):
    with pytest.raises(UserError, match=f"BUILD:{line}: the file is not UTF-8"):
        Source("BUILD", "x = 1\n# é\n".encode(encoding))


def test_adds_an_argument_where_buildifier_sorts_it():
    source = Source("BUILD", b'f(name = "a", alwayslink = 1)\n')
    edits = add_argument(source, first(source, ast.Call), "deps", '[\n    ":a",\n    ":b",\n]')
    assert source.apply(edits).text == (
        'f(\n    name = "a",\n    deps = [\n        ":a",\n        ":b",\n    ],\n'
        "    alwayslink = 1,\n)\n"
    )


def test_finds_the_comments_of_an_item():
    source = Source("BUILD", b'x = [\n  # above\n  "a#",  # after\n  "b"]  # last\n')
    node = first(source, ast.List)
    assert [comments_of(source, node, item) for item in node.elts] == [
        ["# after", "# above"],
        ["# last"],
    ]


def test_refuses_overlapping_edits():
    with pytest.raises(UserError, match="BUILD:1: two edits overlap"):
        Source("BUILD", b"x = 1").apply([Edit(0, 3, "a"), Edit(2, 4, "b")])


@given(st.text(st.characters(codec="utf-8")))
def test_any_text_stays_text(value):
    assert ast.literal_eval(quote(value)) == value


GAPS = st.sampled_from(["", " ", "\n", "\n    ", "  # a, (b] \n  ", "\r\n\t"])


@given(st.lists(st.tuples(GAPS, GAPS, st.booleans()), max_size=5), GAPS, st.booleans())
def test_any_layout_keeps_its_meaning(items, tail, trailing_comma):
    body = ",".join(f'{before}"{i}"{after}' for i, (before, after, _) in enumerate(items))
    text = f"[{body}{',' if items and trailing_comma else ''}{tail}]"
    values = [str(i) for i in range(len(items))]
    gone = [value for value, item in zip(values, items, strict=True) if item[2]]
    assert ast.literal_eval(removed(text, *gone)) == [v for v in values if v not in gone]
    assert ast.literal_eval(added(text, "1a", "9", "")) == sorted([*values, "1a", "9", ""])
