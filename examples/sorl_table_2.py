"""Runs Table 2 of SORL (Mao et al., 2024) on Atari-HEAD, and prints it as Markdown.

python examples/sorl_table_2.py ~/atari-head
"""

import argparse
import sys
from pathlib import Path
from statistics import mean, pstdev

import unbraid

# Maps each game's folder in Atari-HEAD to its name in the Arcade Learning Environment.
GAMES = {
    "space_invaders": "SpaceInvaders",
    "ms_pacman": "MsPacman",
    "montezuma_revenge": "MontezumaRevenge",
    "enduro": "Enduro",
    "riverraid": "Riverraid",
    "frostbite": "Frostbite",
}
METHODS = {
    "SORL": {"method": "em", "learner": "advantage"},
    "Off-RLPMM": {"method": "hard-em", "learner": "bc"},
    "InfoGAIL": {"method": "infogail", "learner": "bc"},
}
METRICS = {"quality": ".1f", "diversity": ".2f", "consistency": ".1%"}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("folder", type=Path, help=f"has the unzipped games: {', '.join(GAMES)}")
    add("--games", nargs="+", choices=GAMES, default=list(GAMES), metavar="GAME")
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    add("--seeds", type=positive, default=3)
    add("--trials", type=positive, help="the number of trials to read for each game")
    add("--steps", type=positive, help="gradient steps for the policies")
    add("--episodes", type=positive, default=10, help="games that each policy plays")
    add("--frames", type=positive, default=108_000, help="the frame limit of a rollout")
    add("--memory", help="a memory budget, such as 8GB; larger logs are streamed from disk")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="see docs/settings.md")
    return parser.parse_args()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def trial(
    data: unbraid.Trajectories, game: str, method: str, seed: int, options: argparse.Namespace
) -> dict:
    settings = dict(each.partition("=")[::2] for each in options.set)
    run = unbraid.fit(
        data, styles=3, seed=seed, steps=options.steps, settings=settings, **METHODS[method]
    )
    # Atari-HEAD has an action for every frame, so the rollouts skip no frames. That game is
    # deterministic, so the actions are sampled. Greedy rollouts would all be the same.
    env = f"{GAMES[game]}NoFrameskip-v4,max_episode_steps={options.frames}"
    return run.evaluate(env=env, episodes=options.episodes, sample=True, seed=seed)


def cell(values: list[float | None], form: str) -> str:
    known = [each for each in values if each is not None]
    return f"{mean(known):{form}} ± {pstdev(known):{form}}" if known else "-"


def main(options: argparse.Namespace) -> None:
    folder = options.folder.expanduser()
    logs = {game: sorted((folder / game).glob("[!.]*.txt")) for game in options.games}
    if not any(logs.values()):
        sys.exit(f"{folder} has trials in none of the folders {', '.join(logs)}.")
    print(f"| game | method | {' | '.join(METRICS)} |\n{'| --- ' * (2 + len(METRICS))}|")
    for game, trials in logs.items():
        if not trials:
            print(f"Skipping {game}: {folder / game} has no trials.", file=sys.stderr)
            continue
        data = unbraid.read(trials[: options.trials], history=4, memory=options.memory)
        for method in options.methods:
            found = [trial(data, game, method, seed, options) for seed in range(options.seeds)]
            cells = [cell([each[name] for each in found], form) for name, form in METRICS.items()]
            print(f"| {GAMES[game]} | {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    try:
        main(parse())
    except (unbraid.InputError, unbraid.TrainingError) as error:
        sys.exit(str(error))
