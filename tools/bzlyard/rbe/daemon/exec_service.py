"""Executes a service as another user, and has it sent SIGINT when its parent dies.

Usage: `exec_service.py USER:GROUP COMMAND...`; with an empty first argument the user stays.
`posix_spawn` can do neither of these things.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def main(account: str, *command: str) -> None:
    prctl = ctypes.CDLL(None).prctl
    if account:
        user, group = map(int, account.split(":"))
        os.setgroups([])
        os.setgid(group)
        os.setuid(user)
    # A change of account would clear this.
    prctl(_PR_SET_PDEATHSIG, int(signal.SIGINT), 0, 0, 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.chdir("/")
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
