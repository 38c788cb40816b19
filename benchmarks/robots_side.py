"""Lists the episodes that LeRobot or robomimic loads from a dataset. Run it with ROBOTS_PYTHON."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np


def converted(older: str, root: str) -> None:
    """Uses LeRobot to rewrite the dataset `older` in the current layout, without its videos."""
    import pandas as pd
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    declared = json.loads(Path(older, "meta/info.json").read_text())
    names = ("observation.state", "action")
    features = {
        name: {
            "dtype": "float32",
            "shape": tuple(declared["features"][name]["shape"]),
            "names": None,
        }
        for name in names
    }
    shutil.rmtree(root, ignore_errors=True)
    dataset = LeRobotDataset.create("local/g1", int(declared["fps"]), features, root=root)
    for path in sorted(Path(older, "data").rglob("*.parquet")):
        for row in pd.read_parquet(path, columns=list(names)).to_dict("records"):
            dataset.add_frame({"task": "g1", **{n: np.array(row[n], np.float32) for n in names}})
        dataset.save_episode()
    dataset.finalize()


def lerobot(root: str, episodes: str) -> dict[str, int]:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("local/g1", root, episodes=json.loads(episodes))
    return Counter(str(int(dataset[at]["episode_index"])) for at in range(len(dataset)))


def robomimic(path: str, mask: str) -> dict[str, int]:
    import h5py
    from robomimic.utils import obs_utils
    from robomimic.utils.dataset import SequenceDataset

    with h5py.File(path) as file:
        keys = list(file["data/demo_0/obs"])
        owners = {demo["actions"][0].tobytes(): name for name, demo in file["data"].items()}
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": keys}})
    dataset = SequenceDataset(
        path, keys, ["actions"], load_next_obs=False, filter_by_attribute=mask
    )
    episodes = (dataset.get_trajectory_at_index(at)["actions"] for at in range(dataset.n_demos))
    return {owners[np.float32(each[0]).tobytes()]: len(each) for each in episodes}


if __name__ == "__main__":
    job = {"convert": converted, "lerobot": lerobot, "robomimic": robomimic}[sys.argv[1]]
    print(f"\n{json.dumps(job(*sys.argv[2:]))}")
