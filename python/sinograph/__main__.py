"""The `sinograph` command."""

import signal
import sys

from . import _native


def main() -> None:
    # The command line handles Ctrl-C itself.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command_line(sys.argv))


if __name__ == "__main__":
    main()
