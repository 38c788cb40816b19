"""Recordings as the engines write them. Protobuf is spelled out, to test the reader's schema."""

import io
import json

import numpy as np
from PIL import Image


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def delimited(content):
    return varint(len(content)) + content


def field(number, value):
    if isinstance(value, bytes):
        return varint(8 * number + 2) + delimited(value)
    if isinstance(value, float):
        return varint(8 * number + 5) + np.float32(value).tobytes()
    return varint(8 * number) + varint(int(value))


def ints(values):
    return b"".join(varint(int(each)) for each in values)


def floats(values):
    return np.asarray(values, "<f4").tobytes()


def vector(values):
    return field(1, ints(np.shape(values))) + field(4, field(1, floats(values)))


def camera(planes, shape, channel_map=()):
    """`planes` are bytes, channels first, and a multiple of three."""
    files = io.BytesIO()
    for three in np.split(planes, len(planes) // 3):
        Image.fromarray(three.transpose(1, 2, 0)).save(files, "PNG")
    parts = (1, ints(shape)), (2, 1), (3, files.getvalue()), (5, ints(channel_map))
    return b"".join(field(*each) for each in parts)


def record(sensors, amounts=(), ids=(), reward=0.0, end=None, forbidden=(), older=False):
    info = field(7, float(reward)) + field(8, end is not None) + field(9, end == "clock")
    info += field(11, ints(forbidden)) + b"".join(field(13, each) for each in sensors)
    action = field(6, floats(amounts)) + field(7, ints(ids))
    return field(1, info) + field(2, field(1, floats([*amounts, *ids])) if older else action)


def demo(path, records, continuous=0, branches=(), older=False, count=None):
    header = field(1, 1) + field(3, len(records) if count is None else count)
    brain = field(9, field(1, continuous) + field(3, ints(branches)))
    if older:
        brain = field(3, ints(branches or [continuous])) + field(6, bool(continuous))
    opening = delimited(header).ljust(33, b"\0") + delimited(brain)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(opening + b"".join(map(delimited, records)) + header)
    return path


def played(episodes=16, length=20, seed=0):
    """Two players, who steer opposite ways and jump on opposite sides."""
    rng = np.random.default_rng(seed)
    for episode in range(episodes):
        side, seen = 2 * (episode % 2) - 1, rng.uniform(-1, 1, (length + 1, 3))
        steering = side * (0.5 + 0.3 * seen[:-1, 0]) + rng.normal(0, 0.03, length)
        yield seen, np.column_stack([steering, side * seen[:-1, 1] > 0])


def unity(path):
    """As the recorder does: a record holds the action before it, and a closing one repeats it."""
    records = []
    for seen, done in played():
        stored = np.vstack([[0, 0], done[:-1], done[-2]])
        for at, (now, action) in enumerate(zip(seen, stored, strict=True)):
            end = "over" if at == len(done) else None
            sensors = vector(now[:2]), vector(now[2:])
            records.append(record(sensors, action[:1], action[1:], action[0], end))
    return demo(path, records, 1, [2])


def godot(path):
    path.write_text(json.dumps([[seen.tolist(), done.tolist()] for seen, done in played()]) + "\n")
    return path
