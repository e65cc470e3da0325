"""Location, scale and shape regression (GAMLSS) of many features on age, sex, tiv and site."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from neurodx.learn.scaling import (
    SD_PER_MAD,
    apply_yeo_johnson,
    compute_weighted_quantiles,
    fit_robust_scaling,
    fit_standard_scaling,
    impute_center,
)
from neurodx.study.covariates.terms import MIN_LEVEL_SIZE, CovariateTerm, build_covariate_term
from neurodx.study.data.cohort import Covariates
from neurodx.study.data.columns import TIV_COLUMN, find_batch_covariate
from neurodx.study.normative.distribution import Distribution, PowerTransform, fit_shape
from neurodx.study.normative.mixed_model import (
    Design,
    MixedModel,
    fit_mixed_model,
    update_variance_component,
)

POWERS = np.linspace(0, 2, 5)
POWER_PRIOR_MEAN, POWER_PRIOR_SD = 0.5, 0.5
# The transform's unit, in robust SDs. A small one makes it Box-Cox's, but defined at 0.
NONNEGATIVE_UNIT = 0.1
ITERATION_COUNT = 4
# Residuals are winsorised at this many SDs, so that a failed segmentation has bounded influence.
MAX_RESIDUAL = 3.0
VAGUE_VARIANCE, NEGLIGIBLE_VARIANCE = 100.0, 1e-12
HYPERPRIOR_DF = 2.0
# Prior variances of the linear terms, of the curvature in age and of the site effects. The
# location's last two are in residual variances, and the others are absolute.
LOCATION_PRIOR = (1.0, 0.1**2, 0.5**2)
SCALE_PRIOR = (0.06**2, 0.03**2, 0.12**2)
MIN_DF = 3.0


@dataclass(frozen=True)
class DesignEncoder:
    """Maps covariates to an intercept, the linear terms, and then the curvature terms of age."""

    terms: tuple[CovariateTerm, ...]
    site: CovariateTerm | None
    # From the terms' columns, after an intercept, to the design's.
    basis: NDArray

    def encode_rows(self, covariates: Covariates, row_count: int) -> Design:
        matrix = _stack_columns(self.terms, covariates, row_count) @ self.basis
        if self.site is None:
            return Design(matrix, np.zeros(row_count, np.intp), 1)
        site = self.site.get_level_indices(covariates[self.site.covariate])
        return Design(matrix, site, len(self.site.levels or ()))


@dataclass(frozen=True)
class CentileModel:
    """The conditional distributions of d features."""

    encoder: DesignEncoder
    transform: PowerTransform
    location: MixedModel
    log_scale: MixedModel
    # See `Distribution.shape`.
    shape: NDArray

    def predict_distribution(
        self, covariates: Covariates, row_count: int, origin: NDArray | None = None
    ) -> Distribution:
        """Return each row's distribution, widened by the uncertainty of the estimates.

        With an `origin`, a design row at which a site's controls fix the location, only the
        uncertainty of the difference from it counts.
        """
        design = self.encoder.encode_rows(covariates, row_count)
        variance = np.exp(2 * self.log_scale.predict_mean(design))
        if origin is None:
            variance += self.location.predict_variance(design)
        else:
            variance += self.location.predict_fixed_variance(
                replace(design, matrix=design.matrix - origin)
            )
        # An SD with n degrees of freedom has a logarithm of variance 1 / (2 n).
        df = np.maximum(0.5 / self.log_scale.predict_variance(design), MIN_DF)
        mean = self.location.predict_mean(design)
        return Distribution(self.transform, mean, np.sqrt(variance), df, self.shape)

    def validate_shapes(self) -> None:
        """Score a synthetic row, which raises ValueError if the arrays are inconsistent."""
        terms = filter(None, (*self.encoder.terms, self.encoder.site))
        row = {t.covariate: np.array([t.center if t.levels is None else ""]) for t in terms}
        self.predict_distribution(row, 1).compute_values(0)
        site_count = self.encoder.encode_rows(row, 1).site_count
        if any(
            len(part.site_effects) != site_count + 1 for part in (self.location, self.log_scale)
        ):
            raise ValueError("its site effects do not match its sites")

    def drop_small_sites(self, covariates: Covariates) -> CentileModel:
        """Treat as unknown the sites whose effect would nearly reproduce a participant's row."""
        if (site := self.encoder.site) is None:
            return self
        large = build_covariate_term(site.covariate, covariates[site.covariate])
        indices = site.get_level_indices(np.array(large.levels, str))
        return replace(
            self,
            encoder=replace(self.encoder, site=large),
            location=self.location.select_sites(indices),
            log_scale=self.log_scale.select_sites(indices),
        )


def fit_centile_model(x: NDArray, covariates: Covariates, uses_tiv: NDArray) -> CentileModel:
    """Fit N x d values, NaN where missing. tiv is a covariate of the features of `uses_tiv`."""
    encoder, is_curvature = _fit_encoder(covariates, len(x))
    design = encoder.encode_rows(covariates, len(x))
    is_used = np.ones((x.shape[1], len(is_curvature)), bool)
    if TIV_COLUMN in covariates:
        is_used[~uses_tiv, np.flatnonzero(~is_curvature)[-1]] = False
    transform = _fit_power_transform(x, design)
    location, log_scale, residuals = _fit_location_and_scale(
        transform.apply(x), design, is_curvature, is_used
    )
    return CentileModel(encoder, transform, location, log_scale, fit_shape(residuals))


def _stack_columns(
    terms: tuple[CovariateTerm, ...], covariates: Covariates, row_count: int
) -> NDArray:
    """Return an intercept, the terms' linear columns in order, and then their spline columns."""
    linear, splines = [np.ones((row_count, 1))], []
    for term in terms:
        columns = term.build_design(covariates[term.covariate])
        linear.append(columns[:, :1] if term.levels is None else columns[:, 1:])
        splines += [columns[:, 1:-1]] * bool(term.knots)
    return np.hstack(linear + splines)


def _fit_encoder(covariates: Covariates, row_count: int) -> tuple[DesignEncoder, NDArray[np.bool_]]:
    """Return the encoder, and the mask of its curvature columns."""
    names = [name for name in ("age", "sex", TIV_COLUMN) if name in covariates]
    terms = tuple(build_covariate_term(name, covariates[name]) for name in names)
    batch = find_batch_covariate(covariates)
    site = batch and build_covariate_term(batch, covariates[batch], min_level_size=1)
    columns = _stack_columns(terms, covariates, row_count)
    knots = terms[0].knots if terms else ()
    linear_count = columns.shape[1] - max(len(knots) - 2, 0)
    scaling = fit_standard_scaling(columns, np.ones(row_count))
    basis = np.diag(1 / scaling.scale)
    basis[0, 1:] = -(scaling.center / scaling.scale)[1:]
    if knots:
        # A ridge penalty on these columns is the smoothing spline's: the integral of f''^2.
        grid = terms[0].center + np.linspace(knots[0], knots[-1], 200)
        curvatures = np.diff(terms[0].build_design(grid)[:, 1:-1], 2, axis=0)
        linear, splines = np.hsplit(columns, [linear_count])
        slopes = np.linalg.lstsq(linear[:, :2], splines)[0]
        whitening = np.linalg.inv(np.linalg.qr(curvatures, "r"))
        whitening /= np.linalg.norm((splines - linear[:, :2] @ slopes) @ whitening) / row_count**0.5
        basis[:2, linear_count:] = -slopes @ whitening
        basis[linear_count:, linear_count:] = whitening
    return DesignEncoder(terms, site or None, basis), np.arange(len(basis)) >= linear_count


def _fit_power_transform(x: NDArray, design: Design) -> PowerTransform:
    """Choose each power by the profile likelihood of a least-squares fit, times its prior."""
    row_weight, is_known = np.ones(len(x)), ~np.isnan(x)
    scaling = fit_robust_scaling(x, row_weight)
    is_nonnegative = ~(x < 0).any(axis=0)
    unit = scaling.scale * np.where(is_nonnegative, NONNEGATIVE_UNIT, 1)
    large_sites = np.flatnonzero(np.bincount(design.site + 1)[1:] >= MIN_LEVEL_SIZE)
    basis = np.linalg.qr(np.hstack([design.matrix, design.site[:, None] == large_sites[1:]]))[0]
    values = np.where(is_known, x, scaling.center) / unit
    log_jacobian = (np.sign(values) * np.log1p(np.abs(values)) * is_known).sum(axis=0)
    log_posteriors = []
    for power in POWERS:
        y = apply_yeo_johnson(values, power)
        variance = (((y - basis @ (basis.T @ y)) * is_known) ** 2).sum(axis=0) + 1e-300
        log_prior = -(((power - POWER_PRIOR_MEAN) / POWER_PRIOR_SD) ** 2) / 2
        log_posteriors.append(
            log_prior + (power - 1) * log_jacobian - is_known.sum(axis=0) * np.log(variance) / 2
        )
    powers = np.where(is_nonnegative, POWERS[np.argmax(log_posteriors, axis=0)], 1.0)
    standardization = fit_robust_scaling(apply_yeo_johnson(x / unit, powers), row_weight)
    minimum = np.where(is_nonnegative, 0, -np.inf)
    return PowerTransform(unit, powers, standardization.center, standardization.scale, minimum)


def _fit_location_and_scale(
    y: NDArray, design: Design, is_curvature: NDArray[np.bool_], is_used: NDArray[np.bool_]
) -> tuple[MixedModel, MixedModel, NDArray]:
    """Alternate penalised Fisher scoring of the two submodels. Return studentised residuals too."""
    is_known, y = ~np.isnan(y), impute_center(y)
    location_fit = _Submodel(design, is_curvature, is_used, LOCATION_PRIOR)
    scale_fit = _Submodel(design, is_curvature, is_used, SCALE_PRIOR)
    mean, log_sd, counts = np.zeros_like(y), np.zeros_like(y), is_known.sum(axis=0)
    for iteration in range(ITERATION_COUNT):
        sd = np.exp(log_sd)
        weight, limit = is_known / sd**2, MAX_RESIDUAL * sd * (1 if iteration else 2)
        typical_variance = counts / weight.sum(axis=0)
        location = location_fit.update(
            mean + np.clip(y - mean, -limit, limit), weight, typical_variance
        )
        mean = location.predict_mean(design)
        residual_df = np.maximum(1 - location.predict_variance(design) * weight, 0.01)
        studentized = (y - mean) / np.sqrt(residual_df)
        if not iteration:
            magnitudes = np.where(is_known, np.abs(studentized), np.nan)
            mad = compute_weighted_quantiles(magnitudes, np.ones(len(y)), np.array([0.5]))
            log_sd += np.log(np.maximum(SD_PER_MAD * mad, 1e-3))
            sd = np.exp(log_sd)
        squares = np.minimum((studentized / sd) ** 2, MAX_RESIDUAL**2)
        log_scale = scale_fit.update(log_sd + (squares - 1) / 2, 2 * residual_df * is_known)
        log_sd = log_scale.predict_mean(design)
    return location, log_scale, np.where(is_known, studentized / np.exp(log_sd), np.nan)


class _Submodel:
    """A mixed model whose curvature and site variances are estimated again at each update."""

    def __init__(
        self, design: Design, is_curvature: NDArray, is_used: NDArray, prior: tuple[float, ...]
    ) -> None:
        self.design, self.is_curvature, self.is_used = design, is_curvature, is_used
        self.linear_prior, self.curvature_prior, self.site_prior = prior
        self.curvature_variance = np.full(len(is_used), self.curvature_prior)
        self.site_variance = np.full(len(is_used), self.site_prior)

    def update(self, y: NDArray, weight: NDArray, unit_variance: NDArray | float = 1) -> MixedModel:
        prior = np.where(self.is_curvature, self.curvature_variance[:, None], self.linear_prior)
        prior[:, 0] = VAGUE_VARIANCE
        prior[~self.is_used] = NEGLIGIBLE_VARIANCE
        model = fit_mixed_model(self.design, y, weight, prior, self.site_variance)
        self.curvature_variance = update_variance_component(
            model.coefficients.T[self.is_curvature],
            np.diagonal(model.covariance, 0, 1, 2).T[self.is_curvature],
            self.curvature_variance,
            self.curvature_prior * unit_variance,
            HYPERPRIOR_DF,
        )
        self.site_variance = update_variance_component(
            model.site_effects,
            model.site_variances,
            self.site_variance,
            self.site_prior * unit_variance,
            HYPERPRIOR_DF,
        )
        return model
