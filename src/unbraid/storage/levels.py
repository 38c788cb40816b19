"""`levels.csv`: each episode's style at each level of the tree."""

from unbraid.clustering.styles import Styles
from unbraid.storage.episodes import csv_of

NAME = "levels.csv"


def levels_csv(styles: Styles) -> bytes:
    levels = dict(enumerate(styles.tree.levels.T, 1)) if styles.tree else {}
    levels.setdefault(styles.count, styles.labels)
    columns = {str(count): labels.tolist() for count, labels in levels.items()}
    return csv_of({"episode": range(len(styles.posterior)), **columns})
