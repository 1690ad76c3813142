"""ShapeFit's results as the data of a further fit (Lai et al. 2024, eq. 3.21)."""

import numpy as np

from hpclss.data import DataVector, of_quantities
from hpclss.inference.fit import Fit
from hpclss.numerics.mixture import Mixture, fit_mixture
from hpclss.parameters import own_name
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.theory.settings import SHAPEFIT_PRIORS


def compressed_data(name: str, shapefit: Fit, runner: Runner, is_gaussian: bool) -> DataVector:
    """Return a tracer's posterior of the four ShapeFit parameters: a Gaussian, or a density through its samples.

    A cosmology predicts the whole slope at the pivot, so any tilt n that was fitted is added to m.
    """
    columns = dict(zip(map(own_name, shapefit.likelihood.names), shapefit.points.T, strict=True))
    columns["m"] = columns["m"] + columns.get("n", 0.0)
    samples = np.column_stack([columns[parameter] for parameter in SHAPEFIT_PRIORS])
    weights = shapefit.chain.weights
    mixture = None
    if not is_gaussian:
        record = runner.compute("mixture", key_of(samples, weights), lambda: vars(fit_mixture(samples, weights)))
        mixture = Mixture(**record)
    return of_quantities(name, weights @ samples, np.cov(samples.T, aweights=weights, ddof=0), mixture)
