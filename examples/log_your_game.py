"""Logs a tiny game as CSV, finds its players' styles, and asks each style's bot what to do."""

import csv
import random

import unbraid


class Game:
    """Replace this with your game. Monsters appear, and the player attacks, flees or waits."""

    def __init__(self) -> None:
        self.health, self.distance, self.monster = 30, 5.0, "rat"

    def observe(self) -> dict[str, float | str]:
        return {"health": self.health, "distance": round(self.distance, 2), "monster": self.monster}

    def step(self, action: str) -> float:
        fought = action == "attack" and self.distance < 3
        if fought:
            self.health -= 2 if self.monster == "troll" else 1
        self.distance, self.monster = random.uniform(0, 6), random.choice(["rat", "troll"])
        return float(fought)


def play(player: str, seen: dict) -> str:
    if random.random() < 0.1:
        return random.choice(["attack", "flee", "wait"])
    if seen["distance"] >= 3:
        return "wait"
    return "attack" if player == "bold" or seen["monster"] == "rat" else "flee"


random.seed(0)
with open("game.csv", "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
    columns = ["episode", "step", "player", *Game().observe(), "action", "reward", "done"]
    log = csv.DictWriter(file, columns)
    log.writeheader()
    for episode in range(120):
        game, player = Game(), random.choice(["bold", "careful"])
        for step in range(60):
            # A row has the observation, the action taken in response, and the resulting reward.
            seen = game.observe()
            action = play(player, seen)
            outcome = {"action": action, "reward": game.step(action), "done": game.health <= 0}
            log.writerow({"episode": episode, "step": step, "player": player, **seen, **outcome})
            if outcome["done"]:
                break

# `player` is metadata. It is copied to episodes.csv, and is not used to find the styles.
run = unbraid.fit(unbraid.read("game.csv"), out="runs/game", overwrite=True)

troll = {"health": 25, "distance": 1.5, "monster": "troll"}
for style in range(run.styles.count):
    print(f"Style {style} meets a troll: {run.policy(style).act(troll)}")
