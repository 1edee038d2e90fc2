"""Pairing files whose paths differ only in a side word, such as 1-in.wav and 1-out.wav.

A path may contain a side word for another reason: FreePBX starts outbound calls' names with "out".
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from edge_ser.calls.records import CallPaths

Matches = list[re.Match[str]]


def order_side_words(side_words: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Return a word for each of `names`: the word that equals it, or else the next other word."""
    words = {word.casefold(): word for word in side_words}
    equal_words = [words.pop(name.casefold(), None) for name in names[: len(side_words)]]
    other_words = iter(words.values())
    return tuple(word or next(other_words) for word in equal_words)


def pair_sides(paths: Sequence[Path], side_words: Sequence[str]) -> list[CallPaths]:
    """Group `paths` into calls, in input order. A file with no side word is a call by itself."""
    if not side_words or not paths:
        return [(path,) for path in paths]
    matches_by_path = _find_side_words(paths, side_words)
    sides = range(len(side_words))
    calls: dict[Path, CallPaths] = {}
    paired_locations = set()
    # The last match in a path is the most likely to be the side, so search from the end.
    for offset in (*range(max(map(len, matches_by_path.values()))), None):
        groups: dict[tuple[str, ...], dict[int, Path]] = defaultdict(dict)
        for path, matches in matches_by_path.items():
            if path not in calls and (selected := _select_matches(matches, offset)):
                groups[_split_at_matches(selected)].setdefault(_get_side(selected[0]), path)
        for group in groups.values():
            if len(group) > 1:
                for path in group.values():
                    calls[path] = tuple(map(group.get, sides))
                    selected = _select_matches(matches_by_path[path], offset)
                    paired_locations.add(_locate_match(selected[-1]))
    for path, matches in matches_by_path.items():
        if path in calls:
            continue
        # An unpaired file is a side only if its word is located as in the paired files.
        if paired_locations:
            matches = [match for match in matches if _locate_match(match) in paired_locations]
        if matches:
            calls[path] = tuple(path if side == _get_side(matches[-1]) else None for side in sides)
        else:
            calls[path] = (path,)
    return list(dict.fromkeys(calls[path] for path in paths))


def _find_side_words(paths: Sequence[Path], side_words: Sequence[str]) -> dict[Path, Matches]:
    """Search each path between the common parent directory and the suffix."""
    pattern = re.compile("|".join(map(_build_word_pattern, side_words)))
    absolute_paths = [os.path.abspath(path) for path in paths]  # noqa: PTH100 (keeps symlink names)
    start = os.path.commonprefix(absolute_paths).rfind(os.sep) + 1  # noqa: RUF071 (any two drives)
    return {
        path: list(pattern.finditer(text, start, len(text) - len(path.suffix)))
        for path, text in zip(paths, absolute_paths, strict=True)
    }


def _build_word_pattern(word: str) -> str:
    """Return a pattern that matches "in" in 7in, call_IN and callIn, but not in main or invoice."""

    def build_boundary(character: str, lookaround: str) -> str:
        if character.isalpha():
            return rf"(?:(?{lookaround}[^\W\d_])|(?<=[a-z])(?=[A-Z]))"
        return rf"(?{lookaround}\d)" if character.isdecimal() else ""

    return f"{build_boundary(word[0], '<!')}((?i:{re.escape(word)})){build_boundary(word[-1], '!')}"


def _select_matches(matches: Matches, offset: int | None) -> Matches:
    """Return the match at `offset` from the end, or for None every match of the last word."""
    if offset is None:
        return [match for match in matches if _get_side(match) == _get_side(matches[-1])]
    return [matches[-1 - offset]] if offset < len(matches) else []


def _get_side(match: re.Match[str]) -> int:
    return (match.lastindex or 0) - 1


def _split_at_matches(matches: Matches) -> tuple[str, ...]:
    starts = [0, *(match.end() for match in matches)]
    ends = [*(match.start() for match in matches), None]
    return tuple(matches[0].string[start:end] for start, end in zip(starts, ends, strict=True))


def _locate_match(match: re.Match[str]) -> tuple[bool, bool, bool]:
    """Return whether the word is in a directory name, starts a name, and ends the file's stem."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    return os.sep in after, before.endswith(os.sep), match.end() == match.endpos
