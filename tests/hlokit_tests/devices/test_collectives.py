import numpy as np
import pytest

from hlokit import devices
from hlokit.devices import Device, GroupMode, Topology, group_mode, participants
from hlokit.ir import HloError, parse_module, verify
from hlokit.ir.collectives import groups_of

_ADD = "add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }"
# Device n holds [10n, 10n + 1, 10n + 2, 10n + 3].
_X = np.arange(4, dtype=np.int32) + 10 * np.arange(4, dtype=np.int32)[:, None]


def module(body):
    return f"{_ADD}\nENTRY main {{\n  x = s32[4] parameter(0)\n  {body}\n}}"


def run(body, replicas=2, partitions=2):
    program = devices.load(module(body), replicas=replicas, partitions=partitions)
    return [result.tolist() for result in program(_X)]


def test_group_modes():
    assert group_mode(False, None) is group_mode(False, False) is GroupMode.CROSS_REPLICA
    assert group_mode(True, None) is GroupMode.CROSS_PARTITION
    assert group_mode(True, False) is GroupMode.CROSS_REPLICA_AND_PARTITION
    assert group_mode(True, True) is GroupMode.FLATTENED_ID
    with pytest.raises(HloError, match="needs a channel_id"):
        group_mode(False, True)


@pytest.mark.parametrize(
    ("mode", "groups", "expected"),
    [
        (GroupMode.CROSS_REPLICA, [], [(0, 1), (1, 1), (2, 1)]),
        (GroupMode.CROSS_REPLICA, [[1], [2, 0]], [(2, 1), (0, 1)]),
        (GroupMode.CROSS_PARTITION, [], [(2, 0), (2, 1)]),
        (GroupMode.CROSS_PARTITION, [[0], [1]], [(2, 1)]),
        (GroupMode.CROSS_REPLICA_AND_PARTITION, [[2, 0], [1]], [(2, 0), (2, 1), (0, 0), (0, 1)]),
        (GroupMode.FLATTENED_ID, [[0, 1, 3], [5, 2, 4]], [(2, 1), (1, 0), (2, 0)]),
    ],
)
def test_participants(mode, groups, expected):
    assert participants(Device(2, 1), groups, mode, Topology(3, 2)) == expected


@pytest.mark.parametrize(
    ("mode", "groups", "message"),
    [
        (GroupMode.FLATTENED_ID, [], "needs replica_groups"),
        (GroupMode.FLATTENED_ID, [[5, 6]], "outside 0 to 5"),
        (GroupMode.CROSS_REPLICA, [[0, 1]], r"device 5 \(replica 2, partition 1\) is in none"),
        (GroupMode.CROSS_PARTITION, [[1, 1]], "twice"),
    ],
)
def test_participants_refuses(mode, groups, message):
    with pytest.raises(HloError, match=message):
        participants(Device(2, 1), groups, mode, Topology(3, 2))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}", ()),
        ("{{0, 2}, {1, 3}}", ((0, 2), (1, 3))),
        ("[2,2]<=[4]", ((0, 1), (2, 3))),
        ("[2,3]<=[3,2]T(1,0)", ((0, 2, 4), (1, 3, 5))),
        ("mesh['a'=2,'b'=2] {'a'}", ((0, 2), (1, 3))),
        ("mesh['a'=2,'b'=2] {'b','a'}", ((0, 2, 1, 3),)),
        ("mesh['a'=4] {'a':(1)2}", ((0, 2), (1, 3))),
        ("mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'b'}", ((0, 2), (1, 3))),
    ],
)
def test_forms_of_replica_groups(text, expected):
    parsed = parse_module(module(f"y = s32[4] all-reduce(x), replica_groups={text}, to_apply=add"))
    assert groups_of(parsed.entry.root) == expected


@pytest.mark.parametrize(
    ("attributes", "firsts"),
    [
        ("replica_groups={}", [20, 40, 20, 40]),
        ("channel_id=1, replica_groups={{0},{1}}", [10, 10, 50, 50]),
        ("channel_id=1", [60] * 4),
        (
            "channel_id=1, use_global_device_ids=true, replica_groups={{3,0,1},{2}}",
            [40, 40, 20, 40],
        ),
    ],
)
def test_all_reduce_in_each_mode(attributes, firsts):
    (result,) = run(f"y = s32[4] all-reduce(x), {attributes}, to_apply=add")
    assert [row[0] for row in result] == firsts


def test_data_is_joined_in_the_order_of_the_group():
    groups = "dimensions={0}, replica_groups={{1,0}}"
    assert run(f"y = s32[8] all-gather(x), {groups}")[0][1] == [30, 31, 32, 33, 10, 11, 12, 13]
    assert run(f"y = s32[2] reduce-scatter(x), {groups}, to_apply=add") == [
        [[24, 26], [44, 46], [20, 22], [40, 42]]
    ]
    assert run(f"y = s32[4] all-to-all(x), {groups}, channel_id=1") == [
        [[12, 13, 2, 3], [10, 11, 0, 1], [32, 33, 22, 23], [30, 31, 20, 21]]
    ]


def test_a_device_that_is_no_target_gets_zeros():
    zeros, rows = [0] * 4, _X.tolist()
    permute = "y = s32[4] collective-permute(x), source_target_pairs={{0,1}}"
    assert run(permute) == [[zeros, zeros, rows[0], rows[1]]]
    assert run(permute + ", channel_id=1") == [[zeros, rows[0], zeros, rows[2]]]
    assert run(permute, 4, 1) == [[zeros, rows[0], zeros, zeros]]


def test_several_operands():
    both = "n = s32[4] negate(x)\n y = (s32[4], s32[4])"
    first, second = run(f"{both} all-reduce(x, n), to_apply=add")
    assert (first[0], second[0]) == ([20, 22, 24, 26], [-20, -22, -24, -26])
    first, second = run(f"{both} all-to-all(x, n), replica_groups={{{{0,1}}}}")
    assert [row[1] for row in first] == [1, 11, -1, -11]
    assert [row[1] for row in second] == [21, 31, -21, -31]


@pytest.mark.parametrize(
    ("kind", "started", "shape", "attributes"),
    [
        ("all-reduce", "s32[4]", "s32[4]", "to_apply=add"),
        ("all-reduce", "((s32[4]), s32[4], u32[])", "s32[4]", "to_apply=add"),
        ("all-gather", "(s32[4], s32[8])", "s32[8]", "dimensions={0}"),
        ("reduce-scatter", "((s32[4]), s32[2])", "s32[2]", "dimensions={0}, to_apply=add"),
        ("all-to-all", "((s32[4]), s32[4], s32[])", "s32[4]", "dimensions={0}"),
        (
            "collective-permute",
            "(s32[4], s32[4], u32[], u32[])",
            "s32[4]",
            "source_target_pairs={{0,1},{1,0}}",
        ),
    ],
)
def test_start_and_done(kind, started, shape, attributes):
    pair = f"s = {started} {kind}-start(x), {attributes}\n d = {shape} {kind}-done(s)"
    assert run(pair) == run(f"y = {shape} {kind}(x), {attributes}")


def test_a_collective_wrapped_in_async_start():
    text = """
    work { p = s32[4] parameter(0)  ROOT g = s32[16] all-gather(p), dimensions={0} }
    ENTRY main {
      x = s32[4] parameter(0)
      s = ((s32[4]), s32[16], u32[]) async-start(x), calls=work
      u = ((s32[4]), s32[16], u32[]) async-update(s)
      ROOT d = s32[16] async-done(u)
    }"""
    assert devices.load(text, replicas=4)(_X)[0].tolist() == [_X.ravel().tolist()] * 4


def test_ids_and_the_ways_to_give_inputs():
    ids = "r = u32[] replica-id()\n p = u32[] partition-id()\n t = tuple(r, p, x)"
    program = devices.load(module(ids), replicas=2, partitions=2)
    assert [x.tolist() for x in program(_X.reshape(2, 2, 4))] == [
        [0, 0, 1, 1],
        [0, 1, 0, 1],
        _X.tolist(),
    ]
    assert program(_X[1])[2].tolist() == [_X[1].tolist()] * 4
    with pytest.raises(HloError, match=r"or \(4, 4\) to give each replica or device its own"):
        program(_X[:3])


def test_an_update_in_place_does_not_reach_another_device():
    (result,) = run(
        """sum = s32[4] all-reduce(x), to_apply=add
        id = u32[] replica-id()
        mark = s32[1] constant({-1})
        y = s32[4] dynamic-update-slice(sum, mark, id)""",
        4,
        1,
    )
    assert result == np.where(np.eye(4), -1, _X.sum(0)).tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s32[4] all-reduce(x), use_global_device_ids=true, to_apply=add", "needs a channel_id"),
        ("s32[4] all-reduce(x), channel_id=1, use_global_device_ids=true", "needs replica_groups"),
        ("s32[4] all-reduce(x), replica_groups={{0,1},{1}}", "replica 1 is listed twice"),
        ("s32[4] all-reduce(x), replica_groups={{0,2}}", "replica 1 is not"),
        ("s32[4] all-reduce(x), replica_groups={{0},{}}", "empty group"),
        ("s32[4] all-reduce(x), replica_groups={{-1,0}}", "a number from 0 up"),
        ("s32[4] all-reduce(x), replica_groups={0,1}", "should look like"),
        ("s32[4] all-reduce(x), replica_groups=[2,2]<=[6]", "do not make 2 groups"),
        ("s32[4] all-reduce(x), replica_groups=[1,4]<=[2,2]T(0,0)", "does not permute"),
        ("s32[4] all-reduce(x), replica_groups=[1,4]<=[99999,99999]", "1,048,576"),
        ("s32[4] all-reduce(x)", "to_apply"),
        ("s32[2] all-reduce(x), to_apply=add", r"s32\[2\], not s32\[4\]"),
        ("s32[8] all-gather(x), dimensions={0}, replica_groups={{0,1},{2}}", "differ in size"),
        ("s32[12] all-gather(x), dimensions={0}, replica_groups={{0,1}}", r"not s32\[12\]"),
        ("s32[8] all-gather(x), dimensions={1}", "below the rank"),
        ("s32[3] reduce-scatter(x), dimensions={0}, to_apply=add", r"not s32\[4\]"),
        ("s32[4] all-to-all(x), dimensions={0}, replica_groups={{0,1,2}}", "cannot split 4"),
        ("(s32[4]) all-to-all(x), replica_groups={{0,1}}", "2 operands"),
        ("s32[4] collective-permute(x), source_target_pairs={{0,1},{2,1}}", "a target occurs"),
        ("s32[4] collective-permute(x), source_target_pairs={{0,1},{0,2}}", "a source occurs"),
        ("s32[4] collective-permute(x)", "source_target_pairs"),
        ("s32[4] all-gather-done(x)", "results of its all-gather-start"),
    ],
)
def test_the_verifier_refuses(body, message):
    with pytest.raises(HloError, match=rf"<hlo>:4:\d+: y .*{message}"):
        verify(parse_module(module(f"y = {body}")))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s32[4] all-reduce(x), replica_groups={{0,1,2}}, to_apply=add", "3 replicas.*--replicas"),
        ("s32[8] all-gather(x), dimensions={0}, channel_id=1", "a group of 4"),
        (
            "s32[4] collective-permute(x), channel_id=1, source_target_pairs={{0,2}}",
            "partition 2.*--partitions",
        ),
    ],
)
def test_groups_must_fit_the_devices(body, message):
    with pytest.raises(HloError, match=message):
        run(f"y = {body}")
