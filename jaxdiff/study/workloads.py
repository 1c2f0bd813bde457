"""Reference problems, on which the documented accuracy and speed are measured."""

import math
from typing import NamedTuple

from ..models import CIR, Diffusion, DoubleWell, OrnsteinUhlenbeck


class Workload(NamedTuple):
    """A model, how it is observed, and the Cramér–Rao sds for 2000 points with Gaussian noise."""

    model: Diffusion
    dt: float
    noise_sd: float
    bound: tuple[float, ...]
    bound_noise_estimated: tuple[float, ...]
    fixed: dict[str, float] | None = None


_OU = OrnsteinUhlenbeck(rate=0.7, mean=0.0, sigma=math.sqrt(0.08))
_OU_NOISE, _CENTRED = math.sqrt(0.008), {"mean": 0.0}
_WELL = DoubleWell(a=1.0, b=1.0, sigma=0.7)

WORKLOADS = {
    "ou": Workload(_OU, 1.0, _OU_NOISE, (0.0444, 0.0079), (0.089, 0.029, 0.027), _CENTRED),
    "ou-monthly": Workload(
        _OU, 1 / 12, _OU_NOISE, (0.1033, 0.0102), (0.1086, 0.0127, 0.0028), _CENTRED
    ),
    "cir": Workload(
        CIR(rate=1.0, mean=1.0, sigma=0.5),
        0.25,
        0.1,
        (0.0787, 0.0225, 0.0123),
        (0.0905, 0.0225, 0.0200, 0.0090),
    ),
    "well": Workload(_WELL, 0.25, 0.25, (0.1209, 0.1024, 0.0226), (0.1222, 0.1033, 0.0308, 0.0110)),
    "well-coarse": Workload(
        _WELL, 1.0, 0.25, (0.1004, 0.0940, 0.0198), (0.1077, 0.1053, 0.0228, 0.0184)
    ),
}
