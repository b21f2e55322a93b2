"""Turns Bazel's build events (`--build_event_json_file`) into one result a test."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from bzlyard.base.secrets import Masker
from bzlyard.bazel.labels import canonical
from bzlyard.bazel.logs import (
    failed_cases,
    is_download_failure,
    local_path,
    log_tail,
    skipped_cases,
)
from bzlyard.bazel.results import SEVERITY, SHARED_LOG, Attempt, Result, Status

Json = dict[str, Any]

_STATUSES = {
    "PASSED": Status.PASSED,
    "FLAKY": Status.FLAKY,
    "TIMEOUT": Status.TIMEOUT,
    "FAILED": Status.FAILED,
    "FAILED_TO_BUILD": Status.BUILD_FAILED,
    "REMOTE_FAILURE": Status.ERROR,
}
# The categories and codes of failure_details.proto that no change to the code would cause.
_MACHINE_CATEGORIES = ("crash", "filesystem", "remoteExecution", "remoteOptions", "sandbox")
_MACHINE_CODES = frozenset(
    {
        "EXECUTION_DENIED",
        "EXECUTION_FAILED",
        "EXEC_IO_EXCEPTION",
        "FORBIDDEN_INPUT",
        "NO_USABLE_STRATEGY_FOUND",
        "REMOTE_CACHE_EVICTED",
        "REMOTE_CACHE_FAILED",
        "UNSPECIFIED_EXECUTION_FAILURE",
    }
)
# Bazel ends a failed action's message with the start of its command line, which helps nobody.
_CUT_COMMAND = re.compile(r"(?<=\)) \S+ .* \.\.\. \(remaining \d+ arguments? skipped\)$")
_UNANALYSED = ("ANALYSIS_FAILURE", "LOADING_FAILURE")
_MAX_LOG_CHARACTERS_IN_ALL = 4 * 2**20


@dataclass
class _Test:
    """What the events have said of one target so far."""

    attempts: list[Attempt] = field(default_factory=list)
    summary: Status | None = None
    failure: tuple[Status, str] | None = None
    aborted: str = ""
    causes: list[str] = field(default_factory=list)
    cases: list[str] = field(default_factory=list)
    skipped: int | None = 0
    """How many cases its passing attempts skipped; None once one of them ran a case."""
    log: str = ""
    detail: str = ""


class BuildEvents:
    """Reads the events of one `bazel test`. `mask` is applied to all text taken from them.

    `names` has the caller's name for each canonical label that it spells otherwise.
    """

    def __init__(
        self,
        labels: Iterable[str],
        mask: Masker | None = None,
        names: Mapping[str, str] | None = None,
    ) -> None:
        self.exit_name = ""
        """Bazel's name for its exit code, once the build has finished."""
        self.failure = ""
        self.blames_the_machine = False
        self.unreadable = 0
        self.folders: dict[str, list[Path]] = defaultdict(list)
        self.bad_patterns: dict[str, str] = {}
        self._labels = dict.fromkeys(labels)
        self.expects_tests = bool(self._labels)
        self._names = names or {}
        self._mask = mask or Masker()
        self._tests: dict[str, _Test] = defaultdict(_Test)
        self._expanded: set[str] | None = None
        self._built: set[str] = set()
        self._to_run: set[str] = set()
        self._causes: dict[str, str] = {}
        self._action_logs: dict[str, str] = {}
        self._log_budget = _MAX_LOG_CHARACTERS_IN_ALL

    def feed(self, line: bytes) -> Result | None:
        """Takes one event, and returns the result of the test that it completes, if any."""
        try:
            event = msgspec.json.decode(line.decode(errors="replace"))
            ((kind, identity),) = event["id"].items()
            return self._take(kind, identity, event)
        except (ValueError, LookupError, TypeError, AttributeError):
            self.unreadable += 1
            return None

    def results(self, unfinished: Status, reason: str) -> list[Result]:
        """A result for each label, and for each other target that failed or ran as a test.

        A test of which the events give no verdict gets the status `unfinished`.
        """
        results = []
        first_with_log: dict[str, str] = {}
        for label in sorted({*self._labels, *self._tests}):
            result = self._result(label)
            if label not in self._labels and (result is None or result.status is Status.SKIPPED):
                continue
            result = result or self._without_verdict(label, unfinished, reason)
            # One compile error can fail thousands of tests.
            if result.status is Status.BUILD_FAILED and result.log:
                first = first_with_log.setdefault(result.log, label)
                if first != label:
                    result = msgspec.structs.replace(result, log=SHARED_LOG.format(first))
            results.append(result)
        return results

    def _take(self, kind: str, identity: Json, event: Json) -> Result | None:
        aborted = event.get("aborted")
        if kind == "pattern":
            self._take_pattern(identity, event)
        elif kind == "optionsParsed" and aborted is None:
            self._mask.add_flags(event["optionsParsed"].get("cmdLine", ()))
        elif kind == "buildFinished" and aborted is None:
            self.exit_name = event["finished"]["exitCode"].get("name", "")
            detail = event["finished"].get("failureDetail", {})
            self.failure = self._mask(detail.get("message", ""))
            self.blames_the_machine = _is_machine_failure(detail)
        elif kind in ("configuredLabel", "unconfiguredLabel") and aborted:
            self._causes[identity["label"]] = self._mask(aborted.get("description", ""))
        elif kind == "actionCompleted" and aborted is None:
            if not event["action"].get("success"):
                self._action_logs[identity["primaryOutput"]] = self._log(
                    event["action"].get("stderr", {}).get("uri", "")
                )
                return self._take_failed_action(identity, event["action"])
        elif kind in ("targetConfigured", "targetCompleted"):
            # An aspect that fails fails its target; one that is skipped says nothing of it.
            if "aspect" not in identity or aborted is None or aborted.get("reason") in _UNANALYSED:
                return self._take_target(self._label(identity["label"]), event)
        elif kind == "testResult" and aborted is None:
            self._take_attempt(self._tests[self._label(identity["label"])], identity, event[kind])
        elif kind == "testSummary" and aborted is None:
            test = self._tests[label := self._label(identity["label"])]
            status = _STATUSES.get(event[kind].get("overallStatus"))
            if status is not None:
                # A test that is built in two configurations has two summaries.
                test.summary = min(status, test.summary or status, key=SEVERITY.__getitem__)
                return self._result(label)
        return None

    def _take_pattern(self, identity: Json, event: Json) -> None:
        if "aborted" in event:
            if event["aborted"].get("reason") == "LOADING_FAILURE":
                why = self._mask(event["aborted"].get("description", "Bazel could not load it"))
                self.bad_patterns.update(
                    dict.fromkeys(map(self._label, identity["pattern"][:1]), why)
                )
            return
        children = (child.get("targetConfigured") for child in event.get("children", ()))
        self._expanded = {self._label(child["label"]) for child in children if child}

    def _take_target(self, label: str, event: Json) -> Result | None:
        causes = [next(iter(child.values())) for child in event.get("children", ())]
        if "aborted" in event:
            test = self._tests[label]
            test.aborted = event["aborted"].get("reason", "")
            test.detail = self._mask(event["aborted"].get("description", ""))
            test.causes += [cause["label"] for cause in causes if "label" in cause]
        elif "completed" in event and not event["completed"].get("success"):
            test = self._tests[label]
            detail = event["completed"].get("failureDetail", {})
            message = self._mask(detail.get("message", "")).partition("\n\n")[0][:2000]
            message = _CUT_COMMAND.sub("", message)
            status = Status.ERROR if _is_machine_failure(detail) else Status.BUILD_FAILED
            test.failure = (status, message or "an action that it needs failed")
            test.causes += [cause["primaryOutput"] for cause in causes if "primaryOutput" in cause]
        else:
            if "completed" in event and "aspect" not in event["id"]["targetCompleted"]:
                is_run = any("testSummary" in child for child in event.get("children", ()))
                (self._to_run if is_run else self._built).add(label)
            return None
        return self._result(label)

    def _take_failed_action(self, identity: Json, action: Json) -> Result | None:
        """A test that a remote executor refuses or loses gets no other event."""
        detail = action.get("failureDetail", {})
        if action.get("type") != "TestRunner" or not _is_machine_failure(detail):
            return None
        message = " ".join(self._mask(detail.get("message", "")).split())[:2000]
        self._tests[label := self._label(identity["label"])].failure = (Status.ERROR, message)
        return self._result(label)

    def _take_attempt(self, test: _Test, identity: Json, result: Json) -> None:
        info = result.get("executionInfo", {})
        parts = info.get("timingBreakdown", {}).get("child", ())
        queued = [_seconds(part, "time") for part in parts if part.get("name") == "queueTime"]
        cached = bool(result.get("cachedLocally") or info.get("cachedRemotely"))
        status = _STATUSES.get(result.get("status", ""), Status.NOT_RUN)
        test.attempts.append(
            Attempt(
                status=status,
                start=_start(result),
                seconds=_seconds(result, "testAttemptDuration"),
                shard=identity.get("shard", 1),
                run=identity.get("run", 1),
                attempt=identity.get("attempt", 1),
                cached=cached,
                strategy=info.get("strategy", ""),
                queue_seconds=queued[0] if queued and not cached else None,
            )
        )
        files = {f["name"]: f.get("uri", "") for f in result.get("testActionOutput", ())}
        log = local_path(files.get("test.log", ""))
        self.folders[self._label(identity["label"])].append(Path(log).parent)
        if status is Status.PASSED and test.skipped is not None:
            skipped = skipped_cases(files.get("test.xml", ""))
            test.skipped = None if skipped is None else test.skipped + skipped
        elif status is not Status.PASSED:
            test.log = test.log or self._log(files.get("test.log", ""))
            test.cases += map(self._mask, failed_cases(files.get("test.xml", "")))
            test.detail = self._mask(result.get("statusDetails", "")) or test.detail

    def _log(self, uri: str) -> str:
        text = self._mask(log_tail(uri)) if self._log_budget > 0 else ""
        self._log_budget -= len(text)
        return text

    def _label(self, text: str) -> str:
        label = canonical(text)
        return self._names.get(label, label)

    def _result(self, label: str) -> Result | None:
        if label in self.bad_patterns:
            return Result(label, Status.ERROR, reason=self.bad_patterns[label])
        test = self._tests.get(label)
        if test is None:
            return None
        if test.failure:
            logs = (self._action_logs.get(cause) for cause in test.causes)
            log = next(filter(None, logs), "")
            return Result(label, test.failure[0], reason=test.failure[1], log=log)
        if test.summary:
            return _ran(label, test, test.summary)
        if test.aborted in _UNANALYSED:
            causes = dict.fromkeys(filter(None, (*map(self._causes.get, test.causes), test.detail)))
            why = "\n".join(causes)[:2000] or "Bazel could not analyse it; see Bazel's output"
            status = Status.ERROR if is_download_failure(why) else Status.BUILD_FAILED
            return Result(label, status, reason=why)
        if test.aborted == "SKIPPED" and not test.attempts:
            return Result(label, Status.SKIPPED, reason="incompatible with the target platform")
        return None

    def _without_verdict(self, label: str, status: Status, reason: str) -> Result:
        finished = self.exit_name in ("SUCCESS", "NO_TESTS_FOUND", "TESTS_FAILED", "BUILD_FAILURE")
        left_out = self._expanded is not None and label not in self._expanded
        left_out |= label in self._built and label not in self._to_run
        if finished and left_out:
            return Result(label, Status.SKIPPED, reason="left out by Bazel's filters or flags")
        test = self._tests.get(label, _Test())
        return msgspec.structs.replace(_ran(label, test, status), reason=reason)


def _ran(label: str, test: _Test, status: Status) -> Result:
    attempts = tuple(test.attempts)
    queued = [a.queue_seconds for a in attempts if a.queue_seconds is not None]
    bad = [a for a in attempts if a.status is not Status.PASSED]
    shards = {a.shard for a in attempts}
    reason = test.detail
    if bad and len(shards) > 1 and status is not Status.FLAKY:
        last = {(a.shard, a.run): a for a in attempts}.values()
        failed = sorted({a.shard for a in last if a.status is not Status.PASSED})
        reason = f"shard {', '.join(map(str, failed))} of {len(shards)}"
    elif bad and len(attempts) > 1:
        reason = f"{len(bad)} of {len(attempts)} attempts failed"
    return Result(
        label,
        status,
        reason=reason,
        cached=bool(attempts) and all(a.cached for a in attempts),
        seconds=round(sum(a.seconds for a in attempts), 3),
        queue_seconds=round(sum(queued), 3) if queued else None,
        attempts=attempts,
        failed_cases=tuple(dict.fromkeys(test.cases)),
        log=test.log,
        all_skipped=status is Status.PASSED and bool(test.skipped),
    )


def _is_machine_failure(detail: Json) -> bool:
    code = detail.get("spawn", {}).get("code")
    return code in _MACHINE_CODES or any(category in detail for category in _MACHINE_CATEGORIES)


def _seconds(message: Json, name: str) -> float:
    """A protobuf duration such as `1.5s`, or the milliseconds that older Bazel gives instead."""
    if name in message:
        return float(message[name].removesuffix("s"))
    return int(message.get(f"{name}Millis", 0)) / 1000


def _start(result: Json) -> float:
    if "testAttemptStart" in result:
        return datetime.fromisoformat(result["testAttemptStart"]).timestamp()
    return int(result.get("testAttemptStartMillisEpoch", 0)) / 1000
