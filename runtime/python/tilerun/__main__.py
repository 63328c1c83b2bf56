"""The `tilerun` command."""

import signal
import sys

from tilerun import _native


def main() -> int:
    """Runs the command line in `sys.argv`, and returns the exit code."""
    # Python's handler would only note a Ctrl-C for when the command has finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["tilerun", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
