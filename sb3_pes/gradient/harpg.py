"""HARPG (Fatkhullin, Barakat, Kireeva and He, 2023): momentum that a Hessian-vector product carries along with θ."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

type HessianProduct = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of a new batch at this θ, with this vector


class Momentum(TypedDict):
    sigma: float
    count: int  # t, the steps so far at this σ
    theta: list[float]  # where `direction` estimates the gradient
    direction: list[float]


def weight(momentum: Momentum) -> float:
    """η_t, the share of the newest gradient. The step size is the learning rate times its square root."""
    return 2 / (momentum["count"] + 2)


def advance(
    before: Momentum | None, sigma: float, theta: np.ndarray, gradient: np.ndarray, product: HessianProduct, share: float
) -> Momentum:
    """d_t = (1 − η_t)(d_{t−1} + v_t) + η_t g_t. Another σ is another objective, for which it starts again.

    :param share: uniform on [0, 1]. With the Hessian that far along the last step, v_t is on average the gradient's change.
    """
    now = Momentum(sigma=sigma, count=0, theta=theta.tolist(), direction=gradient.tolist())
    if before is not None and before["sigma"] == sigma:
        now["count"], step = before["count"] + 1, theta - before["theta"]
        carried = before["direction"] + product(theta - (1 - share) * step, step)
        now["direction"] = (carried + weight(now) * (gradient - carried)).tolist()
    return now
