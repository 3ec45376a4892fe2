"""The entry point: every failure that a user can mend ends in one line and a non-zero status."""

import signal
import sys
import warnings
from collections.abc import Sequence

from probdicom.cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    argv = sys.argv[1:] if argv is None else argv
    if not argv:
        parser.print_help(sys.stderr)
        return 2
    arguments = parser.parse_args(argv)
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    try:
        from probdicom.cli import commands

        with warnings.catch_warnings():
            # On reading, it speaks of removing parts of the workbook. Writing names what is really lost.
            warnings.filterwarnings("ignore", module="openpyxl")
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            getattr(commands, arguments.command)(arguments)
    except KeyboardInterrupt:
        print("probdicom: interrupted", file=sys.stderr)
        return 130
    except MemoryError:
        return _fail("Out of memory. Fit on fewer rows, and apply `probdicom predict` to the rest in pieces.")
    except OSError as error:
        return _fail(f"{error.strerror}: {error.filename2 or error.filename}" if error.filename else str(error))
    except ValueError as error:
        return _fail(str(error))
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _fail(message: str) -> int:
    print("probdicom: error:", *message.splitlines(), file=sys.stderr)
    return 1
