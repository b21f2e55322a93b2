"""Bazel's flags, the secrets in them, and the GPUs that they and the machine provide."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bzlyard.base.secrets import Masker, mask_flag
from bzlyard.bazel.flags import split_words
from bzlyard.pools.devices import local_gpus
from tests.support.trees import write_tree


@pytest.mark.parametrize(
    ("words", "flags", "patterns"),
    [
        ("--test_filter X //a:b", "--test_filter=X", "//a:b"),
        ("--test_filter=X a/b", "--test_filter=X", "a/b"),
        ("--run_under //a:b //c/...", "--run_under=//a:b", "//c/..."),
        ("--test_arg --v -c opt", "--test_arg=--v --compilation_mode=opt", ""),
        ("--keep_going a -k -//b/...", "--keep_going -k", "a -//b/..."),
        ("--new_flag 3 --new_switch a/...", "--new_flag=3 --new_switch", "a/..."),
        ("--//a:flag b --nostamp c", "--//a:flag --nostamp", "b c"),
        ("--test_filter -Slow.* -- //a", "--test_filter=-Slow.*", "//a"),
    ],
)
def test_flags_are_told_from_patterns(words, flags, patterns):
    assert split_words(words.split()) == (flags.split(), patterns.split())


@given(
    st.sampled_from(
        [
            "--remote_header=x-api-key={}",
            "--bes_header=Authorization=Bearer {}",
            "--remote_cache=https://user:{}@cache.invalid/path",
            "--remote_executor=grpcs://{}@host.invalid",
            "--bes_backend=https://user:a/b{}@host.invalid",
            "--remote_cache=https://cache.invalid/?access_token={}&v=1",
            "--test_env=HF_TOKEN={}",
            "--action_env=AWS_SECRET_ACCESS_KEY={}",
            "--test_arg=--password={}",
        ]
    ),
    st.text("aZ09=+_.-", min_size=7, max_size=30).map("Z{}".format),
)
def test_secrets_are_masked(template, secret):
    flag = template.format(secret)
    assert secret not in mask_flag(flag)
    assert "***" in mask_flag(flag)
    assert secret not in Masker()(f"INFO: Options provided: {flag} --jobs=2")
    if "a/b" not in flag:
        assert Masker([flag])(f"the server said <{secret}>") == "the server said <***>"


def test_ordinary_flags_stay_readable():
    for flag in ("--test_filter=Token.*", "--platforms=@a//b:c", "--remote_cache=grpc://h:1/a@b"):
        assert mask_flag(flag) == Masker([flag])(flag) == flag


def test_gpus_are_counted_by_their_device_files(tmp_path, monkeypatch):
    for vendor in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{vendor}_VISIBLE_DEVICES", raising=False)
    assert not any(local_gpus(tmp_path).values())
    nodes = "sys/class/kfd/kfd/topology/nodes"
    devices = ("nvidia0", "nvidia1", "nvidiactl", "nvidia-uvm", "kfd", "dri/renderD128")
    write_tree(tmp_path, {f"dev/{name}": "" for name in devices})
    write_tree(tmp_path, {f"{nodes}/0/gpu_id": "0\n", f"{nodes}/1/gpu_id": "4711\n"})
    write_tree(tmp_path, {"sys/class/drm/renderD128/device/vendor": "0x8086\n"})
    assert local_gpus(tmp_path) == {"nvidia": 2, "amd": 1, "intel": 1}
    for visible, count in (("1", 1), ("", 0), ("-1", 0)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert local_gpus(tmp_path)["nvidia"] == count
