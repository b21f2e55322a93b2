"""Every test here runs on SQLite and on PostgreSQL."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from bzlyard.base.errors import UserError
from bzlyard.history import durations, lookups, recording, schema
from bzlyard.history.flakiness import flaky_tests
from bzlyard.history.window import latest_days
from tests.bzlyard_tests.history.runs import open_store, record, result, run
from tests.support.postgres import new_database, postgres_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with postgres_server(tmp_path_factory.mktemp("postgres")) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "new" / "history.sqlite"
    return new_database(request.getfixturevalue("server"))


@pytest.fixture
def store(address):
    return open_store(address)


def ask(store, question, *args, days=14, job=None):
    with store.reading() as connection:
        return question(connection, latest_days(connection, days, job), *args)


def flaky(store):
    return {t.label: (t.evidence, t.flakes, t.runs) for t in ask(store, flaky_tests)}


def count(store, table):
    with store.reading() as connection:
        return connection.execute(sa.select(sa.func.count()).select_from(table)).scalar()


def test_a_result_comes_back_as_it_went_in_and_a_run_is_recorded_once(store):
    label = "//a:é'; DROP TABLE bzlyard_runs; -- %s :x"
    fields = {"pool": "gpu", "attempts": 3, "queue_seconds": 0.25, "all_skipped": True}
    first = run("c1", result(label, "flaky", 2.5, **fields), job="cuda", tree="edited")
    assert record(store, first, first) == ["recorded", "known"]
    with store.reading() as connection:
        (past,) = lookups.past_results(connection, label, 10, None)
        assert lookups.past_results(connection, label, 10, "other") == []
    assert (past.commit, past.edited, past.job, past.status) == ("c1", True, "cuda", "flaky")
    assert (past.start, past.seconds, past.cached) == (first.start, 2.5, False)
    assert {name: getattr(past, name) for name in fields} == fields


def test_a_flake_is_a_failure_of_files_that_also_passed(store):
    record(
        store,
        run("c1", result("//:retry", "flaky"), result("//:rerun", "timeout")),
        run("c1", result("//:retry", "flaky", cached=True), result("//:rerun")),
        run("c2", *(result(f"//:{n}", "failed") for n in ("flags", "edit", "unknown", "stuck"))),
        run("c2", result("//:flags"), configuration="asan"),
        run("c2", result("//:edit"), tree="mended"),
        run("c2", result("//:stuck", "failed")),
        run("", result("//:unknown", "failed")),
        run("", result("//:unknown")),
        run("c3", result("//:built", "build_failed", attempts=0), result("//:lost", "error")),
        run("c3", result("//:built"), result("//:lost")),
        run("c4", result("//:needs_a_gpu", "failed")),
        run("c4", result("//:needs_a_gpu", all_skipped=True)),
    )
    assert flaky(store) == {"//:retry": ("retry", 1, 1), "//:rerun": ("rerun", 1, 2)}


def test_with_one_run_a_commit_chance_is_suspected_and_a_breakage_is_not(store):
    rng = random.Random(5)
    outcomes = {
        "//:chance": lambda n: rng.random() < 0.2,
        "//:broken": lambda n: n >= 30,
        "//:mended_twice": lambda n: n in (7, 20, 21),
        "//:long_outages": lambda n: n % 12 < 4,
    }
    for n in range(40):
        results = (result(k, "failed" if fails(n) else "passed") for k, fails in outcomes.items())
        record(store, run(f"c{n}", *results))
    for n in range(8):
        status = ("failed", "passed")[n % 2]
        record(store, run(f"p{n}", result("//:in_reviews", status), branch=f"pr{n // 2}"))
        record(store, run("c39", result("//:being_written", status), tree=f"edit{n}"))
    assert [(label, found[0]) for label, found in flaky(store).items()] == [
        ("//:chance", "pattern")
    ]


def test_an_outage_makes_no_test_flaky(store):
    labels = [f"//:t{n}" for n in range(30)]
    record(store, *(run("c", *(result(k, s) for k in labels)) for s in ("timeout", "passed")))
    assert flaky(store) == {}


def test_usual_times_follow_recent_whole_passes(store):
    record(
        store,
        run("c1", result("//:changed", seconds=100), days_ago=9),
        run("c2", result("//:changed", seconds=10), result("//:fails", "failed", 50)),
        run("c2", result("//:changed", seconds=0.1), filtered=True),
        run("c2", result("//:changed", seconds=500, cached=True)),
        run("c2", result("//:cached", seconds=7, cached=True)),
        run("c2", result("//:repeated", seconds=30, repeats=10), job="other"),
    )
    times = ask(store, durations.usual_times)
    assert times == pytest.approx({"//:changed": 10.89, "//:cached": 7, "//:repeated": 3}, 1e-3)
    assert ask(store, durations.usual_times, job="other") == {"//:repeated": 3}


@pytest.mark.parametrize("days_apart", [0, 1])
def test_newly_slow_names_the_commit_and_ignores_noise(store, days_apart):
    for n in range(10):
        results = {
            "//:slower": 10 if n < 6 else 25,
            "//:one_spike": 10 if n < 9 else 25,
            "//:tiny": 0.1 if n < 6 else 0.5,
            "//:faster": 25 if n < 6 else 10,
        }
        timed = (result(label, seconds=seconds) for label, seconds in results.items())
        record(store, run(f"c{n}", *timed, days_ago=(9 - n) * days_apart))
    record(store, *(run("c9", result("//:faster", seconds=90), configuration="dbg") for _ in "123"))
    (slow,) = ask(store, durations.newly_slow_tests)
    assert (slow.label, slow.seconds_before, slow.seconds, slow.commit) == (
        "//:slower",
        10,
        25,
        "c6",
    )


def test_pool_use_counts_cache_hits_apart(store):
    on_gpu = {"pool": "gpu", "seconds": 60}
    record(
        store,
        run("c1", result("//:a", "failed", queue_seconds=4, **on_gpu), result("//:b"), days_ago=1),
        run("c2", result("//:a", queue_seconds=2, **on_gpu), result("//:c", cached=True, **on_gpu)),
        run("c2", result("//:d", "not_run", 0, pool="gpu", attempts=0)),
        run("c0", result("//:a", **on_gpu), days_ago=15),
    )
    gpu, cpu = ask(store, durations.pool_use)
    assert (gpu.name, gpu.runs, gpu.cache_hits, gpu.failures) == ("gpu", 2, 1, 1)
    assert (gpu.seconds, gpu.queue_seconds, len(gpu.days), cpu.queue_seconds) == (120, 3, 2, None)


def test_only_the_last_pass_says_whether_a_test_skips_in_whatever_order_runs_come(store):
    skip = {"all_skipped": True}
    older = run("c1", result("//:mended", **skip), result("//:now"))
    newer = run("c2", result("//:mended"), result("//:now", **skip))
    record(store, newer, older, run("c3", result("//:on_gpu", pool="gpu", **skip)))
    assert ask(store, lookups.tests_that_skip, ["default"]) == {"//:now"}


def test_failing_at_the_base_takes_the_nearest_commit_with_a_result(store):
    labels = ["//:at_base", "//:earlier", "//:mended", "//:flake", "//:edited", "//:unseen"]
    record(
        store,
        run("old", result("//:earlier", "build_failed"), result("//:mended", "failed")),
        run("base", result("//:at_base", "failed"), result("//:flake", "failed")),
        run("base", result("//:mended"), result("//:flake")),
        run("base", result("//:edited", "failed"), tree="edited"),
        run("base", result("//:unseen", "failed"), job="asan", configuration="asan"),
    )
    with store.reading() as connection:
        found = lookups.failing_at(connection, labels, ["base", "old"], "", "")
    assert found == {"//:at_base": "base", "//:earlier": "old"}


def test_a_commit_is_green_only_by_an_unbroken_chain_of_passes(store):
    passed = {"scope": "job", "passed_scope": True}
    record(
        store,
        run("whole", status="failed", scope="job"),
        run("whole", **passed),
        run("whole", status="failed", scope="other job"),
        run("next", **passed, since="whole"),
        run("next", status="failed", scope="job", tree="edited"),
        run("red", status="failed", scope="job", since="next"),
        run("after_red", **passed, since="red"),
        run("edited", **passed, tree="other"),
        run("narrower", passed_scope=True, scope="other job", since="whole"),
        run("refuted", **passed),
        run("refuted", status="failed", scope="job"),
    )
    with store.reading() as connection:
        assert lookups.green_commits(connection, "job") == {"whole", "next"}
        assert lookups.green_commits(connection, "other job") == set()


def test_runs_expire_by_their_distance_from_the_newest(store):
    def at(days_ago):
        return run("c", result("//:t", "failed"), days_ago=days_ago)

    assert record(store, at(400), at(310), at(401)) == ["recorded", "recorded", "expired"]
    record(store, at(309), at(300))
    assert [count(store, t) for t in (schema.results, schema.failures, schema.days)] == [3] * 3
    with store.writing() as connection:
        assert recording.keep_days(connection, 9) == 9
        assert recording.expire(connection, 100) == 1
    # A runner whose clock is years ahead must not expire what the others recorded.
    record(store, at(0), at(-1000))
    assert count(store, schema.runs) == 2


def test_eight_writers_that_also_create_the_store_lose_nothing(address):
    def write(writer):
        labels = [f"//:t{n}" for n in range(writer, writer + 20)]
        for _ in range(3):
            record(open_store(address), run("c", *map(result, labels)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    store = open_store(address)
    assert (count(store, schema.results), count(store, schema.tests)) == (480, 27)
    assert ask(store, durations.pool_use)[0].runs == 480


def test_a_locked_store_is_an_error_that_names_it_and_a_failed_write_leaves_nothing(address):
    record(store := open_store(address), run("c", result("//:t")))
    with pytest.raises(ZeroDivisionError), store.writing() as connection:
        recording.record_run(connection, run("c", result("//:u")))
        with pytest.raises(UserError, match="lock") as error:
            record(open_store(address, wait=0.05), run("c"))
        raise ZeroDivisionError
    assert error.value.location == str(store.address)
    assert count(store, schema.results) == count(store, schema.runs) == 1


def test_an_older_store_is_migrated_whole_or_not_at_all_and_a_newer_one_refused(store, monkeypatch):
    def add_column(connection):
        connection.exec_driver_sql("ALTER TABLE bzlyard_runs ADD COLUMN note TEXT")

    def fail(connection):
        connection.exec_driver_sql("NO SUCH STATEMENT")

    record(store, run("c", result("//:t")))
    monkeypatch.setattr(schema, "MIGRATIONS", [add_column, fail])
    with pytest.raises(UserError, match="syntax"):
        count(store, schema.results)
    monkeypatch.setattr(schema, "MIGRATIONS", [add_column])
    assert count(store, schema.results) == 1
    monkeypatch.setattr(schema, "MIGRATIONS", [])
    with pytest.raises(UserError, match="reads version 1, not 2; upgrade"):
        record(store, run("c"))


def test_a_refused_password_is_not_repeated(server):
    url = server.format("postgres")
    with pytest.raises(UserError, match="authentication failed") as error:
        record(open_store(url.replace("bzlyard:", "bzlyard:hunter2", 1)), run("c"))
    assert "hunter2" not in str(error.value)


def test_reading_creates_no_file_and_another_file_is_left_alone(tmp_path):
    assert count(open_store(tmp_path / "absent"), schema.runs) == 0
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "notes").write_text("not a database\n" * 20)
    with pytest.raises(UserError, match="not a database"):
        record(open_store(tmp_path / "notes"), run("c"))
    assert (tmp_path / "notes").read_text() == "not a database\n" * 20
