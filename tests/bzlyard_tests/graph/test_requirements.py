"""Requirement files as people and tools write them."""

import pytest

from bzlyard.graph.requirements import parse_lock


@pytest.mark.parametrize("line", ["A.b==1.0", "a-b (==1.0)", "a_b[x] >=1", "a-b @ https://h/a.zip"])
def test_every_form_of_a_requirement_names_its_distribution(line):
    lock = parse_lock(f"-r other.txt\n{line}\n./local\n")
    assert [(entry.name, entry.line) for entry in lock.entries] == [("a_b", 2)]
    assert lock.options == ("-r other.txt", "./local")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_spans_point_into_the_text(end):
    text = "a==1 \\\n    --hash=sha256:aa\n    # via\n    #   B.c\n    #   -r in\nd==2  # via a\n"
    text = text.replace("\n", end)
    first, second = parse_lock(text).entries
    assert [text[start:stop] for start, stop in first.hashes] == ["sha256:aa"]
    assert (first.via, first.specification.strip(), second.via) == (
        ("b_c", "-r in"),
        "a==1",
        ("a",),
    )
    assert first.block[1] == second.block[0]
