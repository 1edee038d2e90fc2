"""Black-box minimisers with a fixed budget of fitness evaluations. They do not depend on audio.

A selector searches boolean feature masks, and a tuner searches real vectors within bounds. Both
evaluate `initial` first, and return another candidate only if its fitness is strictly lower.
"""

from typing import Protocol

from numpy.random import Generator

from edge_ser.typing import BoolArray, FloatArray
from edge_ser_train.search.im_bfoa import bfoa, im_bfoa
from edge_ser_train.search.mde import mde
from edge_ser_train.search.objective import MaskFitness, PointFitness, SearchResult
from edge_ser_train.search.selector_baselines import bbo_pso, de, sca
from edge_ser_train.search.tuner_baselines import pso, search_grid, search_random_points

__all__ = ["SELECTORS", "TUNERS", "SearchResult", "Selector", "Tuner"]


class Selector(Protocol):
    """The signature of every value in `SELECTORS`.

    Parameters
    ----------
    fitness : callable
        Maps a non-empty mask, shape (dimensions,), to the value to minimise.
    dimensions : int
        Length of a mask.
    budget : int
        Number of evaluations. A repeated mask is cached, but still counts.
    rng : numpy.random.Generator
    population : int
        Number of individuals. MDE requires at least 10.
    initial : bool array of shape (mask_count, dimensions), optional
        The first individuals. The remainder are random.

    Returns
    -------
    SearchResult
    """

    def __call__(
        self,
        fitness: MaskFitness,
        dimensions: int,
        *,
        budget: int,
        rng: Generator,
        population: int = 20,
        initial: BoolArray | None = None,
    ) -> SearchResult: ...


class Tuner(Protocol):
    """The signature of every value in `TUNERS`.

    Parameters
    ----------
    fitness : callable
        Maps a point, shape (dimensions,), to the value to minimise.
    bounds : array of shape (dimensions, 2)
        Lower and upper bound of each coordinate.
    budget : int
        Maximum number of evaluations. A repeated point is cached, but still counts.
    rng : numpy.random.Generator
    initial : array of shape (dimensions,), optional
        The first point to evaluate. It is clipped to `bounds`.

    Returns
    -------
    SearchResult
    """

    def __call__(
        self,
        fitness: PointFitness,
        bounds: FloatArray,
        *,
        budget: int,
        rng: Generator,
        initial: FloatArray | None = None,
    ) -> SearchResult: ...


SELECTORS: dict[str, Selector] = {"mde": mde, "de": de, "sca": sca, "bbo-pso": bbo_pso}
TUNERS: dict[str, Tuner] = {
    "im-bfoa": im_bfoa,
    "bfoa": bfoa,
    "pso": pso,
    "grid": search_grid,
    "random": search_random_points,
}
