"""The negative log-likelihood of one problem, and what is known at its minimum."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..estimating import Assessment, Criterion
from ..models import Diffusion
from ..numerics.driver import Matrix, Vector
from ..numerics.tracing import frozen
from ..parameters import NOISE_SD, ParameterSpace
from ..sketch import Sketch
from .curvature import Probe, assess
from .demands import Demands, Survey
from .grid import Grid
from .initial import Initial
from .ladder import Layout
from .posterior import Posterior
from .track import Errors, Track

if TYPE_CHECKING:
    from .method import Likelihood

_TOLERANCE = 0.005  # in the log-likelihood of 2000 observations


class Findings(NamedTuple):
    """What a fit chose and measured.

    Attributes:
        stationary: Whether the first state has the stationary law, rather than a flat one.
        error: How much the log-likelihood changes on finer nodes.
        rung: The index of the layout of nodes that was used.
        demands: What the series asks of a layout at the estimate, if there is a choice.
    """

    stationary: Bool[Array, "*batch"]
    error: Float[Array, "*batch"]
    rung: Int[Array, "*batch"]
    demands: Demands | None


class NegativeLoglik(Criterion):
    """The mean negative log-likelihood. Its nodes are placed anew for each `z`.

    Attributes:
        probe: The gradients about the minimum, if the search has already worked them out.
    """

    count: Int[Array, ""]
    method: "Likelihood"
    space: ParameterSpace
    track: Track
    sketch: Sketch
    initial: Initial
    survey: Survey | None
    probe: Probe | None = None

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return self.method.layouts

    @property
    def is_sd(self) -> Bool[np.ndarray, " p"]:
        return np.array(self.space.names) == NOISE_SD

    @property
    def powers(self) -> Int[np.ndarray, " p"]:
        """The power of each parameter that the loss is most nearly quadratic in, or else 0."""
        one_sided = [not (span.is_real or span.is_finite) for span in self.space.ranges]
        return 2 * self.is_sd + (self.space.in_drift_alone & one_sided)

    def unpack(self, z: Vector) -> tuple[Diffusion, Any]:
        model, noise = self.space.unpack(z)
        return model, None if noise is None else Errors(noise)

    def terms(self, z: Vector, layout: Any = None) -> Float[Array, "paths time"]:
        """The log-density of each observation, given those before it."""
        layout = layout or self.layouts[self.method.rung]
        return layout.log_terms(*self.unpack(z), self.track, self.initial)

    def scores(self, z: Vector) -> tuple[Float[Array, "p rows"], Float[Array, " rows"]]:
        """The gradient of each term, and the terms."""

        def along(direction: Vector) -> tuple[Array, Array]:
            return jax.jvp(lambda z: self.terms(z).ravel(), (z,), (direction,))[::-1]

        return jax.vmap(along, out_axes=(0, None))(jnp.eye(len(z)))

    def loss(self, z: Vector) -> Float[Array, ""]:
        return -self.terms(z).sum() / self.count

    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        return self.local_from(*self.scores(z))

    def local_from(self, scores: Array, terms: Array) -> tuple[Float[Array, ""], Vector, Matrix]:
        count = self.count
        return -terms.sum() / count, -scores.sum(1) / count, scores @ scores.T / count

    def outgrown(self, z: Vector) -> Bool[Array, ""]:
        """Whether the noise has become far too narrow for a grid that only reads it at nodes."""
        layout = self.layouts[self.method.rung]
        if self.survey and self.is_sd.any() and isinstance(layout, Grid) and not layout.integrated:
            return Demands.of(*self.unpack(z), self.track, self.survey).nodes > 1.6 * layout.nodes
        return jnp.array(False)

    def noise_share(self, z: Vector) -> Float[Array, ""]:
        """The estimated noise variance, over the variance of a step of the state."""
        return (self.space.values(z) @ self.is_sd) ** 2 / self.step_variance

    @property
    def step_variance(self) -> Float[Array, ""]:
        return self.sketch.step_variance(jnp.mean(self.track.steps))

    def assess(self, z: Vector, cov: str) -> Assessment:
        return assess(self, z, cov)

    def check(self, z: Vector, loglik: Array) -> tuple[Bool[Array, ""], Findings]:
        """Whether `loglik` stays put on finer nodes."""
        finer, demands = self.layouts[self.method.rung].finer, None
        error = jnp.zeros(()) if finer is None else jnp.abs(self.terms(z, finer).sum() - loglik)
        resolved = error <= _TOLERANCE * jnp.maximum(self.count / 2000, 1.0)
        # No layout mends a model that is not finite where the data are: the core reports that.
        model = self.unpack(jnp.zeros_like(z))[0]
        x = model.support.clip(self.sketch.bins.level, 0.01 * self.sketch.spread)
        broken = ~jnp.isfinite(model.drift_at(x) / model.volatility_at(x)).all()
        if self.survey is not None:
            resolved &= ~self.outgrown(z)
            near = self.unpack(jnp.where(jnp.isfinite(loglik), z, 0.0))
            demands = Demands.of(*near, self.track, self.survey)
        stationary, rung = jnp.asarray(self.initial.stationary), jnp.array(self.method.rung)
        findings = Findings(stationary, error, rung, demands)
        return resolved | (broken & ~jnp.isfinite(loglik)), frozen(findings)

    def posterior(self, z: Vector, levels: Array) -> Posterior:
        """The state in each row, with its quantiles at `levels`; NaN before any observation."""
        layout: Any = self.layouts[self.method.rung]
        laws = layout.posterior(*self.unpack(z), self.track, self.initial, levels)
        later = self.track.later
        begun = later | self.track.observed
        filtered, smoothed = jax.tree.map(
            lambda values: jnp.where(begun.T, values.T, jnp.nan).T, laws[:2]
        )
        residuals = jnp.where(later & self.track.observed, laws.residuals, jnp.nan)
        return Posterior(filtered, smoothed, residuals)
