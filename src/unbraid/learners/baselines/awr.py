"""Advantage-weighted regression (Peng, Kumar, Zhang and Levine, 2019), on a fixed log."""

from typing import Literal

from msgspec import field

from unbraid.learners.advantage import Advantage
from unbraid.learners.base import Learner
from unbraid.training.setting_types import Discount, Fraction, Hidden, MaxWeight, Positive


class AWR(Advantage, frozen=True):
    """`Advantage` with the settings of AWR's authors, and without β-NLL or weight decay."""

    name = "awr"
    regularised = False
    chooses_policy = False
    on_accelerator = Learner.on_accelerator

    hidden: Hidden = (128, 64)
    learning_rate: Positive = 2e-3
    early_stopping: bool | None = False
    advantage: Literal["shared", "per-style"] | None = "per-style"
    max_weight: MaxWeight | None = 20.0
    discount: Discount = 0.99
    td_lambda: Fraction = field(default=0.95, name="trace")
