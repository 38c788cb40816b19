"""The types of the settings that clusterers and learners share, with their limits."""

from typing import Annotated

from msgspec import Meta

Count = Annotated[int, Meta(ge=1, le=1000)]
Steps = Annotated[int, Meta(ge=1, le=10**9)]
BatchSize = Annotated[int, Meta(ge=1, le=2**16)]
Rank = Annotated[int, Meta(ge=1, le=256)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, Meta(ge=0, le=1e30)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
MaxWeight = Annotated[float, Meta(ge=1, le=1e6)]
Discount = Annotated[float, Meta(ge=0, lt=1)]
Hidden = Annotated[tuple[Annotated[int, Meta(ge=1, le=8192)], ...], Meta(max_length=16)]
