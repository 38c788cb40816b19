"""What a game engine says of its agent, which a model for that engine must match."""

from msgspec import Struct


class EngineSpec(Struct, frozen=True):
    """Unity's. An action is `continuous` amounts, and then one id for each of `branches`."""

    sensors: tuple[tuple[int, ...], ...]  # Their shapes, in Unity's order.
    continuous: int
    branches: tuple[int, ...]

    def describe(self) -> str:
        shapes = ", ".join(str(list(shape)) for shape in self.sensors)
        return (
            f"sensors {shapes}; {self.continuous} continuous actions; "
            f"branches {list(self.branches)}"
        )


def sensor_name(index: int) -> str:
    return f"obs_{index}"
