"""What is masked in flags and in text, and what stays readable."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bzlyard.base.secrets import Masker, credentials, fingerprint_flags, mask_flags

NAMES = ("SECRETKEY", "TOKEN2", "apiKeyProd", "NPM_AUTH", "SSH_PRIVATE_KEY", "db.passphrase")
FLAGS = [
    "--remote_header=x-anything={}",
    "--remote_header x-anything={}",
    "--bes_header=Authorization=Bearer\t{}",
    "--remote_cache=https://user:{}@cache.invalid/path",
    "--remote_executor=grpcs://{}@host.invalid",
    "--remote_cache=https://cache.invalid/?access_token={}&v=1",
    *(f"--{kind}_env=INNOCENT={{}}" for kind in ("test", "action", "host_action", "repo")),
    "--test_env DSN=postgres://me:{}@db.invalid/x",
    *(f"--define={name}={{}}" for name in NAMES),
    *(f"--test_arg=--{name}={{}}" for name in NAMES),
    "--copt=-DAPI_KEY={}",
    "--//build:credentials={}",
    "--test_arg=--api-token --test_arg={}",
    "--test_arg --api-token --test_arg {}",
    "--test_arg=--password\t{}",
    "--test_arg=--token= --test_arg={}",
    "--test_arg=--db=user:x;password={}",
    '--test_arg={{"token":"{}"}}',
    "--test_arg=-H --test_arg=X-Api-Key:\t{}",
    "--test_arg=--header=Authorization:\tBearer\t{}",
    "--define=options=a=1,key={}",
    "--run_under=env\tAPI_TOKEN={}\ttime",
]
SECRETS = st.text("aZ09=+_.-", min_size=5, max_size=30).map("Z{}".format)


@pytest.mark.parametrize("template", FLAGS)
def test_a_flags_secret_is_masked_in_the_plan_and_wherever_it_is_repeated(template):
    secret = "Zq9+x_7.a-b="
    flags = [word.replace("\t", " ").format(secret) for word in template.split(" ")]
    shown = mask_flags(["--jobs=2", *flags, "--keep_going"])
    assert secret not in " ".join(shown) and "***" in shown[-2]
    assert (shown[0], shown[-1], len(shown)) == ("--jobs=2", "--keep_going", len(flags) + 2)
    assert secret not in Masker()(f"INFO: Options provided: {' '.join(flags)} --jobs=2")
    assert Masker(flags)(f"the server said <{secret}>") == "the server said <***>"


@given(
    st.sampled_from(NAMES[:-1]),
    st.sampled_from(
        [
            *("{}={}", "{}: {}", "{}:{}", "{} := {}", "{} => '{}'", "run --{} {} -v"),
            *('{{"{}": "{}"}}', '\\"{}\\": \\"{}\\"', "('{}', '{}')", "b'{}': b'{}'"),
            *("export {}='a {}'", "environ['{}'] = '{}'", "<{}>{}</x>"),
        ]
    ),
    SECRETS,
)
def test_text_is_masked_by_the_wide_rule(name, template, secret):
    assert secret not in Masker()(template.format(name, secret))


@pytest.mark.parametrize(
    "start", ["--test_arg=/password:", "--define=token[0]=", "--test_env=A B="]
)
def test_a_name_may_have_any_shape_in_a_flag(start):
    assert mask_flags([f"{start}abc"]) == [f"{start}***"]


def test_inherited_variables_are_masked_line_by_line(monkeypatch):
    monkeypatch.setenv("INNOCENT", "first-line\nsecond-line")
    monkeypatch.setenv("npmAuth", "never-named-by-a-flag")
    monkeypatch.setenv("HOME", "/home/someone")
    mask = Masker(["--test_env=INNOCENT", "--test_env=HOME"])
    assert mask("second-line never-named-by-a-flag /home/someone/a") == "*** *** /home/someone/a"


def test_a_value_is_masked_where_a_program_has_escaped_it():
    mask = Masker()
    mask.add_flags([r'--test_env=A=a"b\c d'])
    assert mask(r"""'a"b\\c d' "a\"b\\c d" a%22b%5Cc%20d""") == """'***' "***" ***"""


def test_credentials_are_secret_names_and_logins(monkeypatch):
    monkeypatch.setattr(os, "environ", {"DB_PASS": "hunter2", "CC": "/usr/bin/clang"})
    found = credentials(["--repo_env=INDEX=https://me:word@x.invalid", "--repo_env=KEYS=1"])
    assert found == {"DB_PASS": "hunter2", "INDEX": "me:word"}


def test_fingerprints_tell_masked_values_apart():
    one, other, plain = fingerprint_flags(["--test_env=M=fast", "--test_env=M=slow", "--jobs=2"])
    assert one != other and one[:-4] == other[:-4] == "--test_env=M=***#" and plain == "--jobs=2"


def test_a_short_value_hides_no_ordinary_text():
    mask = Masker(["--test_env=PIN=4821", "--repo_env=LEVEL=1", "--action_env=FAST=true"])
    assert mask("4821 148210 LEVEL=1 a.cc:1 true") == "*** 148210 LEVEL=*** a.cc:1 true"


@pytest.mark.parametrize(
    "text",
    [
        "--test_filter=Token.*",
        "--platforms=@a//b:c",
        "--remote_cache=grpc://h:1/a@b",
        "--incompatible_strict_action_env",
        "--test_env=HOME",
        "--define=author=someone",
        "--test_arg=//compiler/passes:fusion_test",
        "--//passes:enable=fusion",
        "--test_arg=--gtest_filter=PassTest.Fuses:Other.Case",
    ],
)
def test_ordinary_flags_stay_readable(text):
    assert mask_flags([text, "--jobs=2"]) == [text, "--jobs=2"]
    assert Masker([text])(f"{text} --jobs=2") == f"{text} --jobs=2"


@pytest.mark.parametrize(
    "text",
    [
        "PASS: //compiler:pass_test",
        "passed: everything",
        "KeyError: 'missing_entry'",
        "hlo_pass_pipeline.cc:12:3: error: expected ';'",
        "auto token = NextToken(stream);",
        "assert key == other_value",
        "ERROR: //xla/hlo_pass:pipeline_test and xla::Token::Create",
        "std::map<Key>::iterator",
    ],
)
def test_a_compilers_messages_stay_readable(text):
    assert Masker()(text) == text
