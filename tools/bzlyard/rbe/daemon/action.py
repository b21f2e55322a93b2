"""Runs one action: fetches its inputs as copies, runs its command, and stores its outputs."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import grpc
from buildgrid._protos.build.bazel.remote.execution.v2 import remote_execution_pb2 as api
from buildgrid.server.client.cas import download, upload

from bzlyard.base.errors import UserError
from bzlyard.base.process import Process
from bzlyard.rbe.daemon.children import kill_children
from bzlyard.rbe.daemon.state import remove_tree


class Execution(threading.Thread):
    """Once it has ended, `code`, `message` and `result` are the lease's outcome.

    `defaults` are the variables that the command gets unless the action sets them.
    """

    def __init__(
        self, channel: Any, payload: Any, folder: Path, worker: str, defaults: Mapping[str, str]
    ) -> None:
        super().__init__(daemon=True)
        self.code, self.message, self.result = grpc.StatusCode.OK, "", api.ActionResult()
        self.result.execution_metadata.worker = worker
        self._channel, self._payload, self._folder = channel, payload, folder
        self._defaults = defaults
        self._guard = threading.Lock()
        self._group = 0
        self._cancelled = False

    def cancel(self, code: Any = grpc.StatusCode.CANCELLED, message: str = "cancelled") -> None:
        with self._guard:
            self._cancelled = True
            self.code, self.message = code, message
            if self._group:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._group, signal.SIGKILL)

    def run(self) -> None:
        try:
            remove_tree(self._folder)
            self._execute()
        except Exception as error:
            # BuildGrid gives an action that ends so to a worker again, a few times.
            self.code, self.message = grpc.StatusCode.INTERNAL, f"the worker failed: {error!r}"
        finally:
            remove_tree(self._folder)

    def _execute(self) -> None:
        times, root = self.result.execution_metadata, self._folder / "root"
        times.input_fetch_start_timestamp.GetCurrentTime()
        with download(self._channel, instance="") as store:
            if not self._payload.Unpack(action := api.Action()):
                self._payload.Unpack(digest := api.Digest())
                store.get_message(digest, action)
            command = store.get_message(action.command_digest, api.Command())
            root.mkdir(parents=True)
            if action.input_root_digest.size_bytes:
                store.download_directory(action.input_root_digest, str(root))
        directory = root / command.working_directory
        outputs = command.output_paths or [*command.output_files, *command.output_directories]
        for output in outputs:
            (directory / output).parent.mkdir(parents=True, exist_ok=True)
        times.input_fetch_completed_timestamp.GetCurrentTime()

        times.execution_start_timestamp.GetCurrentTime()
        self.result.exit_code = self._run(command, directory, action.timeout.ToMilliseconds())
        times.execution_completed_timestamp.GetCurrentTime()
        if self.code == grpc.StatusCode.CANCELLED:
            return

        times.output_upload_start_timestamp.GetCurrentTime()
        with upload(self._channel, instance="") as store:
            self.result.stdout_digest.CopyFrom(store.upload_file(str(self._folder / "stdout")))
            self.result.stderr_digest.CopyFrom(store.upload_file(str(self._folder / "stderr")))
            for output in outputs:
                self._store_output(store, output, directory / output)
        times.output_upload_completed_timestamp.GetCurrentTime()

    def _run(self, command: Any, directory: Path, milliseconds: int) -> int:
        variables = {each.name: each.value for each in command.environment_variables}
        with (
            open(self._folder / "stdout", "wb") as stdout,
            open(self._folder / "stderr", "wb") as stderr,
            self._guard,
            contextlib.chdir(directory),  # A worker runs one action at a time.
        ):
            if self._cancelled:
                return 1
            name = command.arguments[0]
            program = shutil.which(name, path=variables.get("PATH", os.defpath))
            try:
                child = Process(
                    command.arguments,
                    program=program or name,
                    env={**self._defaults, **variables},
                    stdout=stdout.fileno(),
                    stderr=stderr.fileno(),
                )
            except UserError as error:
                stderr.write(f"{error}\n".encode())
                return 126 if program or os.path.exists(name) else 127
            self._group = child.pid
        late = (grpc.StatusCode.DEADLINE_EXCEEDED, f"timed out after {milliseconds / 1000:g} s")
        timer = threading.Timer(milliseconds / 1000, self.cancel, late)
        if milliseconds:
            timer.start()
        # Adopted daemons are reaped on the way: a test may be waiting for one to vanish.
        while (ended := os.wait())[0] != child.pid:
            pass
        timer.cancel()
        with self._guard:
            self._group = 0
        code = os.waitstatus_to_exitcode(ended[1])
        kill_children()
        return code if code >= 0 else 128 - code

    def _store_output(self, store: Any, name: str, path: Path) -> None:
        if _is_relative_link(path):
            self.result.output_symlinks.add(path=name, target=os.readlink(path))
        elif path.is_dir():
            tree, below = api.Tree(), dict[str, Any]()
            tree.root.CopyFrom(_store_folder(store, path, below))
            tree.children.extend(below.values())
            digest = store.put_message(tree, queue=True)
            self.result.output_directories.add(path=name, tree_digest=digest)
        elif path.is_file():
            self.result.output_files.add(path=name, **_store_file(store, path))


def _is_relative_link(path: Path) -> bool:
    """An absolute link would mean nothing on another machine, so it stands for its target."""
    return path.is_symlink() and not os.path.isabs(os.readlink(path))


def _store_file(store: Any, path: Path) -> dict[str, Any]:
    return {"digest": store.upload_file(str(path)), "is_executable": os.access(path, os.X_OK)}


def _store_folder(store: Any, folder: Path, below: dict[str, Any]) -> Any:
    """The folder's Directory message. Those of its subfolders go into `below`, by hash."""
    directory = api.Directory()
    for name in sorted(os.listdir(folder)):
        path = folder / name
        if _is_relative_link(path):
            directory.symlinks.add(name=name, target=os.readlink(path))
        elif path.is_dir():
            child = _store_folder(store, path, below)
            digest = store.put_message(child, queue=True)
            below[digest.hash] = child
            directory.directories.add(name=name, digest=digest)
        elif path.is_file():
            directory.files.add(name=name, **_store_file(store, path))
    return directory
