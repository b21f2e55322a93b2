"""The exit codes, and the one exception that reaches users."""

EXIT_CLEAN = 0
EXIT_TESTS_FAILED = 1
EXIT_CANNOT_RUN = 2
EXIT_FINDINGS = 3


class UserError(Exception):
    """Something that the user can mend. It prints without a traceback and exits with 2."""

    def __init__(self, message: str, location: str = "") -> None:
        super().__init__(f"{location}: {message}" if location else message)
        self.message = message
        self.location = location
