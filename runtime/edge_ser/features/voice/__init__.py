"""The `voice` and `voice2` sets: summaries of MFCC, pitch and voice-quality contours."""

from edge_ser.features.voice import correlations, functionals, intonation, kernels

VOICE_GROUPS = (
    functionals.MOMENTS,
    functionals.PERCENTILES,
    functionals.CHANGES,
    functionals.MEANS_BY_LOUDNESS,
    functionals.CONTOURS,
    functionals.MODULATIONS,
    correlations.SIMULTANEOUS.group,
    intonation.INTONATION,
    kernels.SYLLABLE_SHAPES.group,
    kernels.WORD_SHAPES.group,
    kernels.MELODY_SHAPES.group,
    kernels.TIMBRE_SHAPES.group,
)
# Short-term dynamics generalise across speakers and languages better than phrase-level intonation.
VOICE2_GROUPS = (
    functionals.MOMENTS,
    functionals.PERCENTILES,
    functionals.MEANS_BY_LOUDNESS,
    correlations.SIMULTANEOUS.group,
    *(lagged.group for lagged in correlations.LAGGED),
    kernels.WORD_SHAPES.group,
    kernels.BAND_SHAPES.group,
    kernels.FINE_SHAPES.group,
)
