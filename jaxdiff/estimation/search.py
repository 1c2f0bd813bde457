"""Minimise, measure the numerical error, refine, and go on: one rule for every method."""

from collections import OrderedDict
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..numerics.linear import inverse
from ..numerics.optimise import Mask, Minimum, Vectors, minimise
from ..numerics.tracing import array_module, frozen, in_turn, is_traced, possibly, select
from ..status import Status
from .method import Assessment, Criterion, Information, Schedule

_MOST_ROUNDS = 20  # for one member: each size may double, and the nodes be laid out again
_GAIN = 1e-3  # by which a second minimum must be lower to count


class Outcome(NamedTuple):
    minimum: Minimum
    assessment: Assessment


def search(criterion: Criterion, active: Mask, optimizer: Any = None) -> Outcome:
    """The lowest minimum that the criterion's starts lead to, differentiable in its arrays."""
    still = frozen(criterion)

    def attempt(start: tuple) -> tuple[tuple, tuple]:
        z, members, to_beat = start
        outcome, schedule = descend(still, z, members, optimizer, to_beat=to_beat)
        best, resolved = outcome.minimum, outcome.assessment.status != Status.UNRESOLVED
        open_ = members & resolved & (to_beat == np.inf)
        again = still.second_start(best, open_) or (z, open_ & False)
        lower = best.value + array_module(best).where(best.converged, -_GAIN, _GAIN)
        return (*again, lower), (outcome, OrderedDict(schedule), members, to_beat)

    first = still.problem.start, active, np.full(len(active), np.inf)
    (outcome, schedule, _, _), *later = in_turn(attempt, first, lambda s: s[1], still.starts, still)
    for other, other_schedule, doubtful, to_beat in later:
        as_sound = other.assessment.status <= outcome.assessment.status
        better = doubtful & (other.minimum.value < to_beat) & as_sound
        minimum, assessment = select(better, other, outcome)
        steps = outcome.minimum.steps + doubtful * other.minimum.steps
        outcome = Outcome(minimum._replace(steps=steps), assessment)
        schedule = merged(restricted(schedule, ~better), restricted(other_schedule, better))
    if not is_traced(criterion):
        return outcome
    return _differentiable(criterion, outcome, list(schedule.values()), resolutions=tuple(schedule))


def descend(
    criterion: Criterion,
    z: Vectors,
    active: Mask,
    optimizer: Any = None,
    *,
    free: Any = True,
    to_beat: Any = np.inf,
) -> tuple[Outcome, Schedule]:
    """One minimum at a resolution that is fine enough there, and the resolution of each member.

    A minimum that does not get below `to_beat` is left without its Hessian.
    """
    problem, pending = criterion.problem, criterion.first(z, active)
    count = problem.series.count
    # The wide errors of a short series call for a smaller share of them.
    tolerance = array_module(count).clip((count / 16_000) ** 3, 5e-6, criterion.closeness)
    settings: Any = {"powers": problem.powers, "free": free, "tolerance": tolerance}
    settings |= {"optimizer": optimizer, "count": count}
    outcome, ended = None, Schedule()
    steps: Any = np.zeros(len(z), int)
    rounds: Any = np.zeros(len(z), int)
    while pending:
        resolution = min(pending, key=lambda resolution: resolution.cost)
        members = pending.pop(resolution)
        for _ in range(criterion.rounds):
            criterion = criterion.placed(resolution, z, members)
            minimum = minimise(criterion, z, members, **settings)
            z, steps = select(members, minimum.z, z), steps + minimum.steps
        assessment, further = criterion.assess(minimum, members, minimum.value < to_beat, free)
        # On nodes laid out afresh, the loss may prove higher than the search believed.
        value = array_module(minimum, assessment).fmax(minimum.value, assessment.information.value)
        found = Outcome(minimum._replace(value=value, steps=steps), assessment)
        outcome = found if outcome is None else select(members, found, outcome)
        ended = merged(restricted(ended, ~members), {resolution: members})
        rounds = rounds + (0 if is_traced(members) else members)
        pending = merged(pending, restricted(further, rounds < _MOST_ROUNDS))
    assert outcome is not None
    return outcome, ended


def restricted(schedule: Schedule, members: Mask) -> Schedule:
    kept = {resolution: mask & members for resolution, mask in schedule.items()}
    return {resolution: mask for resolution, mask in kept.items() if possibly(mask)}


def merged(one: dict[Any, Any], other: Schedule) -> Schedule:
    return {key: one.get(key, False) | other.get(key, False) for key in one | other}


@eqx.filter_custom_jvp
def _differentiable(
    criterion: Criterion, outcome: Outcome, masks: list[Mask], *, resolutions: tuple
) -> Outcome:
    return outcome


@_differentiable.def_jvp
def _by_implicit_function(
    primals: Any, tangents: Any, *, resolutions: tuple
) -> tuple[Outcome, Any]:
    criterion, outcome, masks = primals
    z, hessian = outcome.minimum.z, outcome.assessment.information.hessian

    def information(criterion: Criterion, z: Vectors) -> Any:
        found = None
        for resolution, mask in zip(resolutions, masks, strict=True):
            own = criterion.placed(resolution, frozen(z), mask).information(z, mask)
            found = own if found is None else select(mask, own, found)
        return found

    def change(dz: Array) -> Information:
        return eqx.filter_jvp(information, (criterion, z), (tangents[0], dz))[1]

    dz = -jnp.matvec(jax.vmap(inverse)(hessian), change(jnp.zeros_like(z)).gradient)
    moved, nothing = change(dz), jax.tree.map(lambda _: None, outcome)
    minimum = nothing.minimum._replace(z=dz, value=moved.value)
    return outcome, Outcome(minimum, nothing.assessment._replace(information=moved))
