"""A corpus: the clips of one source, with its licence."""

from dataclasses import dataclass

from edge_ser.corpus.clips import Clip, SkippedFile
from edge_ser.model.licences import Licence


@dataclass(frozen=True)
class Corpus:
    """The usable clips of one source, and the files that were skipped."""

    name: str
    clips: tuple[Clip, ...]
    licence: Licence = Licence.NOT_STATED
    credit: str = ""
    skipped: tuple[SkippedFile, ...] = ()

    @property
    def trainable(self) -> bool:
        """Whether the licence allows sharing a model that was trained on this corpus."""
        return self.licence is not Licence.CC_BY_NC_ND
