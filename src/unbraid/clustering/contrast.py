"""Whether two clusters act differently in states that both visit."""

import os
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from unbraid.clustering.crossfit import OPENING_STEPS, CrossFit
from unbraid.clustering.evidence import bounded
from unbraid.clustering.sample import positions, rows_within, spread_rows, sums

ROWS_PER_CLUSTER = 20_000
SHARED_LOG_ODDS = 2.2


def contrast(networks, labels, pair, rng):
    sample, data = networks.sample, networks.sample.data
    parts = []
    for label in pair:
        members = rng.permutation(np.flatnonzero(labels == label))
        enough = np.searchsorted(sample.lengths[members].cumsum(), ROWS_PER_CLUSTER)
        members = members[: max(enough, 60)]
        most = rows_within(sample.lengths[members], ROWS_PER_CLUSTER, 2 * OPENING_STEPS)
        parts.append((members, *spread_rows(data, sample.episodes[members], most, OPENING_STEPS)))
    members, rows, counts = (np.concatenate(each) for each in zip(*parts))
    side = labels[members] == pair[1]
    y, folds = np.repeat(side, counts), np.repeat(networks.folds[members], counts)
    opening = positions(counts) < OPENING_STEPS
    stride = np.maximum(sample.lengths[members] - OPENING_STEPS, 1) / np.maximum(counts - OPENING_STEPS, 1)
    weights = np.where(opening, 1, np.repeat(stride, counts)) / np.where(y, side.sum(), (~side).sum())
    states = data.standard_observations(rows)
    actions = data.action_space.as_vectors(data.encoded_actions(rows))
    ll = bounded(networks.log_likelihoods(np.array(pair), rows, folds))
    ratio = ll[:, 1] - ll[:, 0]
    s = logits(states, y, weights, folds)
    shared = np.abs(s) < SHARED_LOG_ODDS
    w = weights * expit(np.where(y, -s, s)) * shared
    out = dict(n=(int((~side).sum()), int(side.sum())), sh=(shared[~y].mean(), shared[y].mean()))
    out["open"] = roc_auc_score(side, sums(ratio * opening, counts))
    first = positions(counts) == 0
    out["start"] = roc_auc_score(side, s[first])
    if min((shared & y).sum(), (shared & ~y).sum()) < 5:
        return out
    g = np.zeros(len(y))
    w = w / np.where(y, w[y].sum(), w[~y].sum())
    k = shared
    base = logits(states[k], y[k], w[k], folds[k])
    g[k] = logits(np.hstack([states, actions, ratio[:, None]])[k], y[k], w[k], folds[k]) - base
    sign = np.where(y, 1, -1)
    out["Ds"] = (w[k] * sign[k] * base).sum()
    for name, v in (("g", g), ("n", ratio * shared)):
        at = counts.cumsum() - counts
        tot = sums(v, counts)
        right, wrong = (np.maximum.reduceat(z * v * sign, at) for z in (1, -1))
        out[name + "D"] = (w * sign * v).sum()
        out[name + "auc"] = roc_auc_score(side, tot), roc_auc_score(side, sums(v**3, counts))
        out[name + "tot"] = np.median(tot[side]) - np.median(tot[~side])
        out[name + "peak"] = [np.mean([np.median(p[side]), np.median(p[~side])]) for p in (right, wrong)]
    return out


def logits(features, y, weights, folds):
    result = np.zeros(len(y))
    for fold in (0, 1):
        held = folds == fold
        if held.any() and len(np.unique(y[~held])) == 2:
            model = HistGradientBoostingClassifier(max_iter=40, learning_rate=0.2, max_leaf_nodes=16, max_bins=63, min_samples_leaf=10, l2_regularization=1.0, early_stopping=False, random_state=0)
            model.fit(features[~held], y[~held], weights[~held] / weights[~held].mean())
            result[held] = model.decision_function(features[held])
    return result


def differ(c):
    if os.environ.get("DBG"):
        print("     ", " ".join(f"{k}={np.round(v, 2)}" for k, v in c.items()))
    if "gD" not in c:
        return True
    return (c["gD"] > 0.4 and c["gauc"][0] > 0.9 and c["gtot"] > 5) or (c["gauc"][1] > .95 and c["gpeak"][0] > 2.5 and c["gpeak"][0] > 1.7 * c["gpeak"][1]) or (c["Ds"] < 0.1 * c["gD"] and c["gauc"][0] > .95)
