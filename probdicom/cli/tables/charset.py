"""The encoding of a text file."""

from collections.abc import Iterable

import chardet

_ENCODINGS = (  # those that spreadsheets save in
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932", "cp949", "gb18030"),
    *(f"cp{page}" for page in range(1250, 1258)),
)
_ODDS = {"cp1252": 2.5}  # a lone µ or Ø is a letter in several code pages, but most such tables are Western
_TO_COMMAS = bytes.maketrans(b";\t\r\n", b",,,,")


def guess_encoding(pieces: Iterable[bytes]) -> str | None:
    """From a file's bytes in pieces of any size. None if they are not text."""
    guesses = chardet.detect_all(
        _words(pieces),
        ignore_threshold=True,
        include_encodings=_ENCODINGS,
        compat_names=False,
        empty_input_encoding="ascii",
    )
    return max(guesses, key=lambda guess: guess["confidence"] * _ODDS.get(guess["encoding"] or "", 1))["encoding"]


def _words(pieces: Iterable[bytes]) -> bytes:
    """The distinct cells that are not ASCII. Among a table's numbers, chardet would take Größe for Chinese."""
    words: dict[bytes, None] = {}
    cut = b""
    for number, piece in enumerate(pieces):
        if number == 0 and b"\0" in piece:  # UTF-16, whose bytes cannot be split at separators, or no text at all
            return piece
        if not (cut.isascii() and piece.isascii()):
            *cells, cut = (cut + piece).translate(_TO_COMMAS).split(b",")
            words |= dict.fromkeys(cell for cell in cells if not cell.isascii())
        if len(cut) + sum(map(len, words)) > chardet.DEFAULT_MAX_BYTES:
            break
    return b"".join(word + b" " for word in [*words, cut] if not word.isascii())
