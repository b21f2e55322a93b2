"""`bzlyard rbe`."""

import argparse
import shlex
from pathlib import Path

from bzlyard.base.errors import EXIT_CLEAN, EXIT_FINDINGS
from bzlyard.base.wording import counted
from bzlyard.cli.options import add_format, add_subcommand, workspace_from
from bzlyard.cli.output import note, print_json, print_lines, table
from bzlyard.pools.devices import local_gpus
from bzlyard.pools.policy import read_policy
from bzlyard.rbe import cluster, scheduler_tables
from bzlyard.rbe.daemon.state import AccessFolder, ClusterPaths, ClusterState
from bzlyard.rbe.extra_worker import serve
from bzlyard.rbe.settings import read_settings
from bzlyard.report.wording import duration


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)

    up = add_subcommand(commands, "up", "start BuildGrid, with workers for each pool", _up)
    up.add_argument(
        "--workers",
        metavar="POOL=N",
        type=_workers,
        action="append",
        default=[],
        help="start N workers for this pool; repeatable",
    )
    up.add_argument("--port", type=_port, default=0, help="default: any free one")

    status = add_subcommand(commands, "status", "show the pools, workers and queues", _status)
    status.add_argument("--actions", action="store_true", help="also list what ran, and where")

    down = add_subcommand(commands, "down", "stop the cluster and delete its data", _down)

    worker = add_subcommand(commands, "worker", "run one more worker for a cluster", _worker)
    worker.add_argument("access", metavar="DIR", help="a copy of the cluster's access folder")
    worker.add_argument("--pool", metavar="NAME", required=True, help="the pool to join")
    worker.add_argument("--port", type=_port, default=0, help="a tunnel's; default: the cluster's")

    for command in (up, worker):
        command.add_argument(
            "--builtin-workers", action="store_true", help="do not use an installed buildbox-worker"
        )
    for command in (up, status, down):
        add_format(command)


def _workers(text: str) -> tuple[str, int]:
    pool, _, count = text.rpartition("=")
    if not pool or not count.isdecimal() or len(count) > 9:
        raise argparse.ArgumentTypeError(f"expected POOL=N, such as gpu=2, not {text!r}")
    return pool, int(count)


def _port(text: str) -> int:
    if not text.isdecimal() or len(text) > 5 or not 0 < int(text) < 2**16:
        raise argparse.ArgumentTypeError(f"expected a port from 1 to 65535, not {text!r}")
    return int(text)


def _up(args: argparse.Namespace) -> int:
    workspace = workspace_from(args)
    policy = read_policy(workspace)
    counts = dict(args.workers)
    settings = read_settings(workspace, policy, counts)
    settings = settings._replace(port=args.port, builtin_workers=args.builtin_workers)
    paths = cluster.cluster_paths(workspace.root)
    state = cluster.up(paths, settings, note)
    devices = max(local_gpus().values())
    for name, queue in state.pools.items():
        if name not in counts and queue.workers < policy.pools[name].workers:
            note(f"pool {name} gets {queue.workers} of its {policy.pools[name].workers} workers")
        if queue.workers and queue.gpus > devices:
            wanted = counted(queue.gpus, "GPU")
            note(f"pool {name} stands for {wanted}, and this machine has {devices or 'none'}")
    _show(paths, state, args.format)
    return EXIT_CLEAN


def _status(args: argparse.Namespace) -> int:
    paths = cluster.cluster_paths(workspace_from(args).root)
    if state := cluster.find(paths):
        _show(paths, state, args.format, args.actions)
        return EXIT_CLEAN
    if args.format == "json":
        print_json({"running": False})
    else:
        logs = f"; the last one's logs are in {paths.logs}" if paths.logs.exists() else ""
        print_lines([f"no cluster is up for this workspace{logs}"])
    return EXIT_FINDINGS


def _down(args: argparse.Namespace) -> int:
    stopped = cluster.down(cluster.cluster_paths(workspace_from(args).root))
    if args.format == "json":
        print_json({"running": False, "stopped": stopped})
    else:
        print_lines(["stopped the cluster" if stopped else "no cluster was up for this workspace"])
    return EXIT_CLEAN


def _worker(args: argparse.Namespace) -> int:
    access = AccessFolder(Path(args.directory, args.access).absolute())
    return serve(access, args.pool, args.port, args.builtin_workers, note)


def _show(paths: ClusterPaths, state: ClusterState, form: str, with_actions: bool = False) -> None:
    pools = scheduler_tables.pool_statuses(paths, state)
    actions = scheduler_tables.actions(paths, state) if with_actions else []
    kind = "buildbox-worker" if state.buildbox else "builtin"
    if form == "json":
        print_json(
            {
                "running": True,
                "address": state.address,
                "bazel_flags": cluster.bazel_flags(paths, state),
                "bazelrc": str(paths.bazelrc),
                "access": str(paths.access.folder),
                "logs": str(paths.logs),
                "pid": state.supervisor,
                "worker_program": kind,
                "pools": pools,
                **({"actions": actions} if with_actions else {}),
            }
        )
        return
    print_lines([f"BuildGrid is up at {state.address}, with {kind} workers"])
    rows = [(p.name, len(p.workers), p.queued, p.running, p.finished) for p in pools]
    print_lines(table(("pool", "workers", "queued", "running", "finished"), rows))
    print_lines(
        [
            "test:    bzlyard ci --remote local",
            f"or:      bazel {shlex.quote(f'--bazelrc={paths.bazelrc}')} test //...",
            f"access:  {paths.access.folder}",
            f"logs:    {paths.logs}",
        ]
    )
    if actions:
        head = ("state", "pool", "worker", "retries", "queued", "took", "mnemonic", "label")
        print_lines(["", *table(head, [_action_row(action) for action in actions])])


def _action_row(action: scheduler_tables.Action) -> tuple[object, ...]:
    times = ("-" if s is None else duration(s) for s in (action.queue_seconds, action.seconds))
    where = (action.state, action.pool, action.worker or "-", action.retries)
    return (*where, *times, action.mnemonic, action.label)
