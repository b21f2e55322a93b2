"""The command line of a worker."""

from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.base.process import find_program
from bzlyard.rbe.daemon.state import HOST, AccessFolder, ClusterState

_BUILDBOX = ("buildbox-worker", "buildbox-run-hosttools")


def has_buildbox() -> bool:
    try:
        return all(map(find_program, _BUILDBOX))
    except UserError:
        return False


def worker_command(
    state: ClusterState, access: AccessFolder, pool: str, name: str, work: Path
) -> list[str]:
    """A worker that joins `pool` on this machine's `state.port`, and runs actions in `work`."""
    if not state.buildbox:
        module = "bzlyard.rbe.daemon.worker"
        arguments = map(str, (access.folder, state.port, pool, name, work))
        return [state.python, "-m", module, *arguments]
    worker, runner = map(find_program, _BUILDBOX)
    connection = {
        "remote": f"https://{HOST}:{state.port}",
        "server-cert": access.authority,
        "client-cert": access.certificate,
        "client-key": access.key,
    }
    return [
        worker,
        f"--buildbox-run={runner}",
        "--runner-arg=--disable-localcas",
        *(f"--{to}-{key}={value}" for to in ("bots", "cas") for key, value in connection.items()),
        *(f"--platform={key}={value}" for key, value in state.pools[pool].properties.items()),
        name,
    ]
