"""Advantage-weighted regression (Peng, Kumar, Zhang and Levine, 2019), on a fixed log."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from unbraid.learners.advantage import Advantage
from unbraid.training.setting_types import Discount, Hidden


class AWR(Advantage, frozen=True):
    """`Advantage` at its authors' sizes, with a plain likelihood and no weight decay."""

    name: ClassVar[str] = "awr"
    plain: ClassVar[bool] = True

    hidden: Hidden = (128, 64)
    advantage: Literal["shared", "per-style"] = "per-style"
    max_weight: Annotated[float, Meta(ge=1, le=1e6)] | None = 20.0
    discount: Discount = 0.99
    td_lambda: Annotated[float, Meta(ge=0, le=1)] = field(default=0.95, name="trace")
