"""Plays an exported bot with onnxruntime alone: neither Unbraid nor JAX is imported.

python examples/log_your_game.py
unbraid export runs/game --style 0 --out bot.onnx
python examples/play_onnx.py bot.onnx
"""

import json
import random
import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
# The metadata lists the columns. The model encodes a string as its position in `values`.
legend = session.get_modelmeta().custom_metadata_map
columns, (actions,) = json.loads(legend["observation"]), json.loads(legend["action"])


def act(seen: dict) -> str:
    row = [
        column["values"].index(seen[column["name"]]) if "values" in column else seen[column["name"]]
        for column in columns
    ]
    (chosen,) = session.run(["action"], {"observation": np.array([row], np.float32)})
    return actions["values"][chosen[0]]


health = 30
for _ in range(10):
    distance, monster = round(random.uniform(0, 6), 1), random.choice(["rat", "troll"])
    action = act({"health": health, "distance": distance, "monster": monster})
    if action == "attack" and distance < 3:
        health -= 2 if monster == "troll" else 1
    print(f"a {monster} at {distance}: {action}")
