"""How a series is classed and rebased."""

import random

import pytest

from bzlyard.pins.patches.apply import TextFile, apply_patch
from bzlyard.pins.patches.parse import parse_patch
from bzlyard.pins.patches.series import PatchedTree, judge_series
from tests.support.upstreams import diff, numbered

BASE = numbered()
FIX = diff(BASE, numbered(line10="fixed"))
BOTH = diff(BASE, numbered(line5="one", line25="two"))


def tree(files):
    files = {"data.txt": files} if isinstance(files, str) else files
    return PatchedTree(
        {p: TextFile(tuple(t.encode().splitlines())) for p, t in files.items()}, frozenset(files)
    )


def judge(patches, upstream, base=None):
    parsed = [parse_patch(str(n), text.encode(), 1) for n, text in enumerate(patches)]
    return judge_series(parsed, tree(upstream), base and tree(base))


def statuses(*arguments):
    return [verdict.status for verdict in judge(*arguments)]


def applied(data, upstream):
    return apply_patch(parse_patch("", data, 1), tree(upstream).files)


@pytest.mark.parametrize("base", [None, BASE])
@pytest.mark.parametrize(
    ("patch", "upstream", "status"),
    [
        (FIX, "new\n" * 40 + BASE, "applies"),
        (FIX, "new\n" * 40 + numbered(line10="fixed"), "obsolete"),
        (FIX, numbered(line10="other"), "conflicts"),
        (FIX, numbered(line7="fuzz would pass this"), "conflicts"),
        (FIX, {"renamed.txt": BASE}, "conflicts"),
        (BOTH, numbered(line5="one"), "partly-upstream"),
        (BOTH, numbered(line5="one", line25="other"), "conflicts"),
        ("Generated; do not remove.\n", numbered(5), "applies"),
        ("", numbered(5), "applies"),
        (diff(BASE, BASE + "end\n"), BASE + "end\n", "obsolete"),
        (diff(BASE, "top\n" + BASE), "top\n" + BASE, "obsolete"),
        (diff(BASE, numbered(28)), numbered(line1="x"), "applies"),
        (diff(BASE, numbered(28)), numbered(28), "obsolete"),
        (diff(None, "a\n", "new.txt"), {"data.txt": BASE, "new.txt": "a\n"}, "obsolete"),
        (diff(BASE, None), {}, "obsolete"),
        (diff(BASE, None), {"DATA.md": BASE}, "conflicts"),
        (diff(BASE, None), {"moved/data.txt": BASE}, "conflicts"),
        (FIX[: FIX.index(" line 12")], BASE, "conflicts"),
        (FIX.replace("a/data", "a/../data"), BASE, "conflicts"),
    ],
)
def test_classes(patch, upstream, status, base):
    assert statuses([patch], upstream, base) == [status]


def test_a_conflict_has_its_hunk_and_line():
    (verdict,) = judge([BOTH], numbered(line25="other"))
    assert verdict.hunk.startswith("@@ -22,7") and "+two" in verdict.hunk
    assert BOTH.split("\n")[verdict.line - 1].startswith("@@ -22,7")


def twins(first, second, lead="c"):
    block = "a\nb\n{}\n{}\nd\ne\nf\n"
    return block.format("c", first) + numbered(20) + block.format(lead, second)


@pytest.mark.parametrize("has_base", [False, True])
@pytest.mark.parametrize(
    "upstream", [twins("good", "bad"), twins("good", "bad", "C"), twins("good", "worse")]
)
def test_a_twin_that_looks_patched_is_no_proof(upstream, has_base):
    base = twins("good", "bad")
    assert statuses([diff(base, twins("good", "good"))], upstream, has_base and base) != [
        "obsolete"
    ]


def test_a_patch_is_not_carried_over_to_a_twin():
    base = twins("bad", "bad")
    patch = diff(base, twins("bad", "good"))
    assert statuses([patch], twins("bad", "good"), base) == ["obsolete"]
    assert statuses([patch], twins("bad", "worse"), base) == ["conflicts"]


def test_code_that_upstream_moved_is_not_deleted():
    base = numbered(line10="danger")
    patch = diff(base, base.replace("danger\n", ""))
    assert statuses([patch], base.replace("danger\n", "") + "danger\n", base) == ["conflicts"]


def test_a_file_that_upstream_now_has_is_a_conflict():
    upstream = {"data.txt": BASE, "BUILD": "theirs\n"}
    assert statuses([diff(None, "ours\n", "BUILD")], upstream, BASE) == ["conflicts"]


def test_a_mode_that_is_not_upstream_keeps_the_patch():
    head = "diff --git a/data.txt b/data.txt\nold mode 100644\nnew mode 100755\n"
    (verdict,) = judge([head + FIX.partition("\n")[2]], numbered(line10="fixed"))
    assert (verdict.status, verdict.rebased) == ("partly-upstream", head.encode())


def test_patches_build_on_each_other():
    fixed, better = numbered(line10="fixed"), numbered(line10="better")
    series = [FIX, diff(fixed, better)]
    assert statuses(series, BASE) == ["applies", "applies"]
    assert statuses(series, fixed, BASE) == ["obsolete", "applies"]
    assert statuses(series, better, BASE) == ["obsolete", "obsolete"]
    assert statuses([FIX, diff(fixed, BASE)], "x\n" + BASE, BASE) == ["applies", "applies"]


def test_undoing_a_stuck_patch_is_not_being_upstream():
    both = numbered(line5="one", line25="two")
    series = [BOTH, diff(both, numbered(line25="two"))]
    assert statuses(series, numbered(line25="other")) == ["conflicts", "conflicts"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_rebasing_keeps_the_description_and_other_files(end):
    other = diff(BASE, numbered(line3="x"), "other.txt").replace(" @@", " @@ heading")
    head = "Subject: Why\n\nBecause.\n---\n"
    upstream = {"data.txt": numbered(line7="drift"), "other.txt": BASE}
    patch = (head + FIX + other).replace("\n", end)
    (verdict,) = judge([patch], upstream, dict.fromkeys(upstream, BASE))
    assert verdict.rebased.decode() == patch.replace(" line 7", " drift")


def mutated(rng, lines, words):
    lines = list(lines)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(lines) + 1)
        lines[at : at + rng.randint(0, 2)] = rng.choices(words, k=rng.randint(0, 2))
    return lines


def test_a_patch_is_never_obsolete_on_the_file_it_was_made_from():
    rng = random.Random(1)
    for _ in range(1500):
        words = ["x\n", "y\n", "}\n", "\n"][: rng.randint(1, 4)]
        old = rng.choices(words, k=rng.randint(1, 25))
        before, after = "".join(old), "".join(mutated(rng, old, words))
        patch = diff(before, after, context=rng.randint(1, 3))
        assert statuses([patch], before) == ["applies"], patch
        assert applied(patch.encode(), before) == tree(after).files


def test_a_carried_patch_keeps_every_change_of_both_sides():
    rng, seen = random.Random(2), set()
    for _ in range(250):
        ours, theirs = ({f"line{n}": f"new {n}" for n in rng.sample(range(1, 15), 2)} for _ in "ab")
        theirs |= {key: text for key, text in ours.items() if rng.random() < 0.4}
        upstream, whole = numbered(**theirs), numbered(**(ours | theirs))
        patch = diff(BASE, numbered(**ours))
        (verdict,) = judge([patch], upstream, BASE)
        seen.add((verdict.status, verdict.rebased is not None))
        if verdict.status == "obsolete":
            assert upstream == whole
        elif verdict.status == "applies" or verdict.rebased:
            assert applied(verdict.rebased or patch.encode(), upstream) == tree(whole).files
    assert len(seen) == 5


def test_a_file_that_is_new_beside_a_deleted_one_may_be_that_one():
    patch, base = [diff(BASE, None)], {"data.txt": BASE, "other": ""}
    assert statuses(patch, {"other": ""}, base) == ["obsolete"]
    assert statuses(patch, {"other": "", "renamed": BASE}, base) == ["conflicts"]
