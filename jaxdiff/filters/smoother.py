"""Roughly where the state is in each row: the windows that the adaptive filter's nodes cover.

It is an iterated extended Kalman smoother of the Lamperti transform. Each observation enters as the
normal factor that matches two moments of its true likelihood, as in expectation propagation
(Minka 2001), so any law of the observations will do.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..models.domain import SIDES, clearance, clip, from_line, to_line
from ..numerics.interpolation import differentiate, interpolate_linearly
from ..numerics.special import exprel
from ..numerics.tracing import select
from ..observations.base import locate
from ..series import Series
from ..transitions.lamperti import MARGIN, Lamperti
from .base import StateSpace, at_rows, map_blocks, observed
from .kalman import FLAT, Normal, Step, predictions, retrodictions

Rows = Float[Array, " rows"]

_BLOCK = 128
_ZOOMS = 3
_MESH = np.linspace(0, 1, 24)
_SUPPORT = 700.0  # a fall of the log-density beyond which it underflows
_CAUTION = 0.75  # of the normal law's precision, where a row's own law is far from normal


class Windows(NamedTuple):
    """For each row, on the line coordinate.

    Attributes:
        ends: Where the state's log-density has fallen by the depth.
        mean: The state's mean.
        peak: Where the observation puts it, and so where its density may have a kink.
        scale: How closely.
        tied: Whether an end is set by the noise, and so moves with its level.
        prior: The normal law of U that the observation's density multiplies.
    """

    ends: Float[Array, "rows 2"]
    mean: Rows
    peak: Rows
    scale: Rows
    tied: Bool[Array, "rows 2"]
    prior: Normal


class _Pass(NamedTuple):
    evidence: Normal
    windows: Windows
    predicted: Normal


class Smoother(NamedTuple):
    system: StateSpace
    series: Series

    @property
    def lamperti(self) -> Lamperti:
        return self.system.dynamics.lamperti

    def smooth(self, depth: Any, passes: Array | int) -> tuple[Windows, Normal]:
        """Windows for the state given all the rows, and its law given the earlier ones."""
        series, edges = self.series, self.lamperti.edges
        whole_drift = self.lamperti.whole_drift
        stiffness = differentiate(whole_drift) / differentiate(edges.u)
        weakest = jnp.clip(stiffness[MARGIN:-MARGIN].max() * series.gaps, -10.0, 0.0)
        least = 1e-12 * series.dt

        def improve(_: int, last: _Pass) -> _Pass:
            before = jnp.roll(last.windows.mean, 1)
            u, drift, slope = (self._at(a, before) for a in (edges.u, whole_drift, stiffness))
            decay = jnp.clip(slope * series.gaps, -10.0, 0.0)
            move = drift * series.gaps * exprel(jnp.minimum(slope * series.gaps, 0.0))
            offset = move - jnp.expm1(decay) * u
            # Down from a hilltop, the move itself is in doubt.
            doubt = move * jnp.clip(slope * series.gaps, 0.0, 1.0)
            variance = series.gaps * exprel(2 * jnp.maximum(decay, -2.0)) + doubt**2 + least

            def laws(decay: Rows) -> tuple[Normal, Normal]:
                known = Step(jnp.exp(decay), offset, variance), last.evidence, series.first
                predicted = predictions(*known, Normal(u[0], jnp.zeros(())))
                return predicted, predicted.times(retrodictions(*known))

            # Only the pull that holds everywhere may narrow a window: there may be another well.
            predicted, cavity = (
                Normal(law.mean[0], law.precision.min(0))
                for law in jax.vmap(laws)(jnp.stack([decay, weakest]))
            )
            windows, tilted = self.tilt(cavity, depth)
            if self.system.noise is None:
                return _Pass(last.evidence, windows, predicted)
            # Where the observation would widen the law, it is taken to shift it and no more.
            gained = jnp.minimum(tilted.precision, 1 / least) - cavity.precision
            precision = jnp.maximum(gained, 0.02 * cavity.precision)
            mean = tilted.mean + (tilted.mean - cavity.mean) * cavity.precision / precision
            kept = last.evidence._replace(precision=0.2 * last.evidence.precision)
            damped = Normal(mean, 0.8 * precision).times(kept)
            return _Pass(select(series.mask, damped, FLAT), windows, predicted)

        peak, scale = self._located(np.arange(len(series.y)))
        peak = peak[jnp.maximum(series.latest(series.mask), jnp.argmax(series.mask))]
        variance = (scale * jnp.exp(self._at(edges.log_pace, peak))) ** 2 + least
        evidence = Normal(self._at(edges.u, peak), jnp.where(series.mask, 1 / variance, 0.0))
        ends = jnp.zeros((len(peak), 2))
        blank = Windows(ends, peak, peak, peak, ends > 0, evidence)
        return jax.lax.fori_loop(0, passes, improve, _Pass(evidence, blank, evidence))[1:]

    def span(self, law: Normal, depth: Array | float) -> Float[Array, "rows 2"]:
        """Where the log-density of a law of U is within `depth` of its peak, inside the extent."""
        u, line = self.lamperti.edges.u[MARGIN:-MARGIN], self.lamperti.edges.line[MARGIN:-MARGIN]
        half = jnp.sqrt(2 * depth) * law.sd
        ends = jnp.clip(law.mean, u[0], u[-1])[:, None] + SIDES * half[:, None]
        return jnp.interp(ends / jnp.ptp(u), u / jnp.ptp(u), line)  # it assumes gaps not tiny

    def tilt(self, prior: Normal, depth: Any) -> tuple[Windows, Normal]:
        """Windows for the product of `prior` and each observation's density, and its moments."""
        observation = self.system.observation
        ends = self.lamperti.table.ends
        extent = self.lamperti.extent
        reaches: Any = observation and (observation.reach(depth), observation.reach(_SUPPORT))
        caution = 1.0 if observation is None or observation.is_smooth else _CAUTION

        def block(rows: Array) -> tuple[Windows, Normal]:
            law, (y, seen, inputs) = at_rows(prior, rows), observed(self.series, rows)
            broad = law._replace(precision=caution * law.precision)
            span, (peak, scale) = self.span(broad, depth), self._located(rows)
            mean = self.span(law._replace(precision=law.precision + np.inf), depth)[:, 0]
            untied = jnp.zeros(span.shape, bool)
            loose = Windows(span, mean, span.mean(1), jnp.ptp(span, axis=1), untied, law)
            if observation is None:
                return loose._replace(mean=jnp.where(seen[:, 0], peak, mean)), law
            given = observation.given(inputs)
            centre, width = given.locate(y)
            likely, possible = (
                jnp.clip(to_line(ends, centre + reach * width), *extent) for reach in reaches
            )
            hull = SIDES * jnp.maximum(SIDES * span, SIDES * likely)
            hull = jnp.clip(hull, possible[:, :1], possible[:, 1:])
            bracket = jnp.arcsinh((hull - peak[:, None]) / scale[:, None])

            def zoom(_: int, state: tuple) -> tuple:
                mesh = state[0][:, :1] + jnp.ptp(state[0], axis=1, keepdims=True) * _MESH
                rising = jnp.exp(mesh) / 2
                line = peak[:, None] + scale[:, None] * (rising - 0.25 / rising)
                u = self._at(self.lamperti.edges.u, line)
                seen = jnp.maximum(given.log_density(y, from_line(ends, line)[0]), -1e15)
                logs = seen + self._at(self.lamperti.edges.log_pace, line)
                squares = law.precision[:, None] * (u - law.mean[:, None]) ** 2 / 2
                weights = jax.nn.softmax(logs - squares + jnp.log(rising + 0.25 / rising))
                mean = (weights * u).sum(1)
                blur = (jnp.diff(u, axis=1) ** 2 * weights[:, 1:]).sum(1) / 100
                variance = jnp.maximum((weights * (u - mean[:, None]) ** 2).sum(1), blur)
                crossings = _crossings(mesh, logs - caution * squares, depth)
                return *crossings, Normal(mean, 1 / variance), (weights * line).sum(1)

            first = bracket, bracket, law, peak
            _, found, moments, mean = jax.lax.fori_loop(0, _ZOOMS, zoom, first)
            found = peak[:, None] + scale[:, None] * jnp.sinh(found)
            # A law that fills much of the range may have a second well in the rest.
            fills = jnp.ptp(found, axis=1, keepdims=True) > jnp.ptp(extent) / 3
            found = jnp.where(fills & (not observation.is_smooth), likely, found)
            inside = SIDES * (extent - found) > 1e-3 * jnp.ptp(found, axis=1, keepdims=True)
            length = jnp.ptp(self._at(self.lamperti.edges.u, found), axis=1)
            narrow = length**2 * law.precision < 4 * depth
            at_support = jnp.abs(found - possible) < 1e-6 * scale[:, None]
            # Towards a wall the density fades whatever the noise.
            sds = SIDES * (from_line(ends, found)[0] - centre) / width
            by_noise = narrow & (inside & (sds > SIDES * reaches[0] * 0.7)).all(1)
            tied = inside & (at_support | by_noise[:, None])
            kink = jnp.clip(to_line(ends, centre[:, 0]), *extent)
            kink = jnp.where(clearance(ends, centre[:, 0]) > 0, kink, peak)
            tight = Windows(found, mean, kink, scale, tied, law)
            return select(seen[:, 0], tight, loose), moments

        return map_blocks(block, self.series, _BLOCK)

    def _located(self, rows: Any) -> tuple[Rows, Rows]:
        """Where each observation puts the state on the line, clear of its ends, and how closely."""
        observation, ends = self.system.observation, self.lamperti.table.ends
        y, inputs = at_rows((self.series.values, self.series.inputs), rows)
        signal, scale = locate(observation, y, inputs)
        peak = jnp.clip(to_line(ends, clip(ends, signal, scale / 2)), *self.lamperti.extent)
        scale /= from_line(ends, peak)[1]
        return peak, jnp.where(jnp.isfinite(ends).any(), jnp.minimum(scale, 1.0), scale)

    def _at(self, values: Array, line: Array) -> Array:
        return interpolate_linearly(values, self.lamperti.table.mesh.position(line))


def _crossings(mesh: Array, logs: Array, depth: Array) -> tuple[Array, Array]:
    """The outermost nodes that bracket a fall by `depth`, and where it is reached between them."""
    # The root of the fall is linear in the state if the law is normal.
    roots = jnp.sqrt(logs.max(axis=1, keepdims=True) - logs)
    kept, last = roots <= jnp.sqrt(depth), mesh.shape[1] - 1
    inner = jnp.stack([jnp.argmax(kept, axis=1), last - jnp.argmax(kept[:, ::-1], axis=1)], axis=1)
    outer = jnp.clip(inner + SIDES.astype(int), 0, last)
    (near, far), (low, high) = (
        [jnp.take_along_axis(a, i, axis=1) for i in (inner, outer)] for a in (mesh, roots)
    )
    return far, near + (far - near) * (jnp.sqrt(depth) - low) / jnp.maximum(high - low, 1e-12)
