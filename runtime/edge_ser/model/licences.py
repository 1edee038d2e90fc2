"""The licences of training corpora, which a model inherits."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge_ser.model.header import ModelInfo

SEPARATOR = "; "


class Licence(StrEnum):
    """A licence. Model headers store these values, so a released value must never change."""

    CC0 = "CC0 1.0"
    CC_BY = "CC BY 4.0"
    CC_BY_NC_SA = "CC BY-NC-SA 4.0"
    CC_BY_NC_ND = "CC BY-NC-ND 4.0"
    ODBL = "ODbL 1.0"
    SPEECHOCEAN = "free for commercial use (speechocean762)"
    PUBLISHER_TERMS = "the publisher's own terms"
    NOT_STATED = "not stated"

    @property
    def commercial_use(self) -> bool | None:
        """Whether commercial use is allowed, or None if that is unknown."""
        return _COMMERCIAL_USE[self]


_COMMERCIAL_USE = {
    Licence.CC0: True,
    Licence.CC_BY: True,
    Licence.CC_BY_NC_SA: False,
    Licence.CC_BY_NC_ND: False,
    Licence.ODBL: True,
    Licence.SPEECHOCEAN: True,
    Licence.PUBLISHER_TERMS: None,
    Licence.NOT_STATED: None,
}


def join_licences(texts: Iterable[str]) -> str:
    """Return a header's `licence` field from licences and other such fields, without repeats."""
    licences = [licence for text in texts for licence in text.split(SEPARATOR) if licence]
    return SEPARATOR.join(dict.fromkeys(licences))


def find_non_commercial(text: str) -> list[Licence]:
    """Return the licences in a header's `licence` field that forbid commercial use."""
    licences = [Licence(value) for value in text.split(SEPARATOR) if value in _COMMERCIAL_USE]
    return [licence for licence in licences if licence.commercial_use is False]


def print_licence_notice(info: "ModelInfo") -> None:
    """Print a notice on standard error if the model may not be used commercially."""
    if licences := join_licences(find_non_commercial(info.licence)):
        print(f"The model {info.name} may not be used commercially ({licences}).", file=sys.stderr)
