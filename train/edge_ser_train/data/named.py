"""The public corpora: their licences, file name conventions and fixed folds."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from edge_ser.model.licences import Licence

# The actors in EmoBox's six folds (Ma et al., 2024), so that its published results are comparable.
RAVDESS_FOLDS = (
    (1, 11, 20, 21),
    (4, 10, 12, 14),
    (8, 9, 19, 23),
    (3, 5, 7, 24),
    (2, 15, 16, 18),
    (6, 13, 17, 22),
)


def _assign_no_folds(speakers: Sequence[str]) -> dict[str, int]:
    return {}


def _assign_ravdess_folds(speakers: Sequence[str]) -> dict[str, int]:
    return {f"{actor:02}": fold for fold, actors in enumerate(RAVDESS_FOLDS) for actor in actors}


def _assign_folds_by_rank(speakers: Sequence[str]) -> dict[str, int]:
    return {speaker: rank % 5 for rank, speaker in enumerate(sorted(speakers))}


class Archive(NamedTuple):
    """A zip file to download, and its hash in pooch's format."""

    url: str
    known_hash: str


class UtteranceId(NamedTuple):
    """Identifies an utterance, which a download may contain in several directories or formats."""

    speaker: str
    label: str
    item: str


@dataclass(frozen=True)
class NamedCorpus:
    """The definition of a public corpus."""

    # Matches the end of a path without its suffix, and captures `speaker`, `code` and `item`.
    pattern: str
    example: str
    label_by_code: Mapping[str, str]
    licence: Licence
    credit: str
    assign_folds: Callable[[Sequence[str]], dict[str, int]] = _assign_no_folds
    speaker_aliases: Mapping[str, str] = field(default_factory=dict)
    archive: Archive | None = None
    ordinary: bool = False
    # Whether a speaker's clips have the same gain, so that their level measures vocal effort.
    preserves_levels: bool = False
    # Maps patterns of `item` to a low (-1) or high (1) acted intensity.
    intensity_by_pattern: Mapping[str, int] = field(default_factory=dict)

    def get_intensity(self, utterance: UtteranceId) -> int:
        """Return the acted intensity: -1 low, 0 normal, 1 high."""
        for pattern, intensity in self.intensity_by_pattern.items():
            if re.fullmatch(pattern, utterance.item):
                return intensity
        return 0

    def parse_path(self, path: Path) -> UtteranceId | None:
        """Return the utterance that `path` names, or None if it does not match this corpus."""
        match = re.search(f"/{self.pattern}$", path.with_suffix("").as_posix(), re.IGNORECASE)
        if not match or not (label := self.label_by_code.get(match["code"].lower())):
            return None
        speaker = match["speaker"].upper()
        return UtteranceId(self.speaker_aliases.get(speaker, speaker), label, match["item"].lower())


def _invert_codes(**code_by_label: str) -> dict[str, str]:
    return {code: label for label, code in code_by_label.items()}


NAMED_CORPORA = {
    "ravdess": NamedCorpus(
        # 03-01 is audio-only speech; songs and videos have other prefixes.
        pattern=r"03-01-(?P<code>\d\d)-(?P<item>\d\d-\d\d-\d\d)-(?P<speaker>0[1-9]|1\d|2[0-4])",
        example="03-01-05-01-02-01-12.wav",
        label_by_code=_invert_codes(
            neutral="01",
            calm="02",
            happy="03",
            sad="04",
            angry="05",
            fearful="06",
            disgust="07",
            surprised="08",
        ),
        licence=Licence.CC_BY_NC_SA,
        credit="RAVDESS: Livingstone and Russo, 2018",
        assign_folds=_assign_ravdess_folds,
        preserves_levels=True,
        intensity_by_pattern={"02-.*": 1},
        archive=Archive(
            "https://zenodo.org/records/1188976/files/Audio_Speech_Actors_01-24.zip",
            "md5:bc696df654c87fed845eb13823edef8a",
        ),
    ),
    "cremad": NamedCorpus(
        pattern=r"(?P<speaker>1\d{3})_(?P<item>[a-z]{3}_(?P<code>[a-z]{3})_(?:lo|md|hi|xx?))",
        example="1001_IEO_ANG_HI.wav",
        label_by_code=_invert_codes(
            angry="ang", disgust="dis", fearful="fea", happy="hap", neutral="neu", sad="sad"
        ),
        licence=Licence.ODBL,
        credit="CREMA-D: Cao et al., 2014",
        assign_folds=_assign_folds_by_rank,
        preserves_levels=True,
        intensity_by_pattern={".*_lo": -1, ".*_hi": 1},
    ),
    "nemo": NamedCorpus(
        pattern=r"(?P<speaker>[a-z]{2}\d)_(?P<code>[a-z]+)_(?P<item>\d+)",
        example="EB0_anger_12.wav",
        label_by_code=_invert_codes(
            angry="anger",
            fearful="fear",
            happy="happiness",
            neutral="neutral",
            sad="sadness",
            surprised="surprised",
        ),
        licence=Licence.CC_BY_NC_SA,
        credit="nEMO: Christop, 2024",
    ),
    "tess": NamedCorpus(
        pattern=r"(?P<speaker>oaf?|yaf)_(?P<item>[a-z]+)_(?P<code>[a-z]+)",
        example="OAF_back_angry.wav",
        label_by_code=_invert_codes(
            angry="angry",
            disgust="disgust",
            fearful="fear",
            happy="happy",
            neutral="neutral",
            sad="sad",
            surprised="ps",
        ),
        licence=Licence.CC_BY_NC_ND,
        credit="TESS: Pichora-Fuller and Dupuis, 2020",
        speaker_aliases={"OA": "OAF"},
    ),
    "librispeech": NamedCorpus(
        pattern=r"(?P<speaker>\d+)-(?P<item>\d+-\d{4})(?P<code>)",
        example="103-1240-0000.flac",
        label_by_code=_invert_codes(neutral=""),
        licence=Licence.CC_BY,
        credit="LibriSpeech: Panayotov et al., 2015",
        ordinary=True,
    ),
    "commonvoice": NamedCorpus(
        pattern=r"(?P<speaker>common_voice_[\w-]+|[a-z-]{2,12}\d{4}(?=_\d$))(?P<item>(_\d)?)(?P<code>)",
        example="common_voice_en_17263741.mp3",
        label_by_code=_invert_codes(neutral=""),
        licence=Licence.CC0,
        credit="Mozilla Common Voice: Ardila et al., 2020",
        ordinary=True,
    ),
    "speechocean": NamedCorpus(
        pattern=r"(?:speaker)?(?P<speaker>\d{4})[_/](?P<item>\d{9})(?P<code>)",
        example="SPEAKER0001/000010011.WAV",
        label_by_code=_invert_codes(neutral=""),
        licence=Licence.SPEECHOCEAN,
        credit="speechocean762: Zhang et al., 2021",
        ordinary=True,
    ),
    "savee": NamedCorpus(
        pattern=r"(?P<speaker>dc|je|jk|kl)[_/](?P<code>[a-z]+)(?P<item>\d\d)",
        example="DC_a01.wav or DC/a01.wav",
        label_by_code=_invert_codes(
            angry="a", disgust="d", fearful="f", happy="h", neutral="n", sad="sa", surprised="su"
        ),
        licence=Licence.PUBLISHER_TERMS,
        credit="SAVEE: Haq and Jackson",
    ),
    "enterface": NamedCorpus(
        # The directory names the speaker, because subject 11's files are all named s12.
        pattern=(
            r"subject[ _]?(?P<speaker>\d+)/(?:[^/]+/){0,2}"
            r"s_?\d+_(?P<code>[a-z]{2})(?P<item>(?:_\d)?)(?:avi)?"
        ),
        example="subject 1/anger/sentence 1/s1_an_1.avi",
        label_by_code=_invert_codes(
            angry="an", disgust="di", fearful="fe", happy="ha", sad="sa", surprised="su"
        ),
        licence=Licence.PUBLISHER_TERMS,
        credit="eNTERFACE'05: Martin et al., 2006",
    ),
    "emodb": NamedCorpus(
        # The codes are the initials of the German words.
        pattern=r"(?P<speaker>\d\d)(?P<item>[ab]\d\d(?P<code>[a-z])[a-z])",
        example="03a01Fa.wav",
        label_by_code=_invert_codes(
            angry="w", bored="l", disgust="e", fearful="a", happy="f", neutral="n", sad="t"
        ),
        licence=Licence.CC0,
        credit="EmoDB: Burkhardt et al., 2005, in audEERING's edition",
    ),
    "banglaser": NamedCorpus(
        # RAVDESS's layout with other codes. Three audio files start with 01-01.
        pattern=r"0[13]-01-(?P<code>\d\d)-(?P<item>\d\d-\d\d-\d\d)-(?P<speaker>\d\d)",
        example="03-01-02-01-01-01-07.wav",
        label_by_code=_invert_codes(happy="01", sad="02", angry="03", surprised="04", neutral="05"),
        licence=Licence.CC_BY,
        credit="BanglaSER: Das et al., 2022",
    ),
}
