"""`weights.safetensors`: the policies, and what gives an episode its style."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from unbraid.clustering.embedding.discriminant import Discriminant
from unbraid.clustering.styles import Styles
from unbraid.clustering.tree import Tree
from unbraid.data.groups import Groups
from unbraid.data.image_encoder import restore_normaliser
from unbraid.data.timeline import Timeline
from unbraid.errors import InputError
from unbraid.evaluation.novelty import NoveltyModels, novelty_tensors, restore_novelty_models
from unbraid.models.kinds import NETWORKS, PolicyDescription
from unbraid.policy.policy import Policy
from unbraid.policy.style_selector import StyleSelector
from unbraid.storage.manifest import Manifest

NAME = "weights.safetensors"
TIMELINE = ("lengths", "firsts", "posterior")
Weights = tuple[Styles, tuple[Policy, ...], Policy | None, StyleSelector | None, NoveltyModels]


def encode_weights(
    styles: Styles,
    policies: Sequence[Policy],
    actor: Policy | None,
    selector: StyleSelector | None,
    novelty_models: NoveltyModels,
) -> bytes:
    tensors = {
        "styles/posterior": styles.posterior,
        "styles/frequencies": styles.frequencies,
        "styles/centres": styles.centres,
        **novelty_tensors(novelty_models),
    }
    for kind, group in (("clone", styles.clones), ("policy", policies)):
        for style, policy in enumerate(group):
            tensors |= {f"{kind}{style}/{name}": each for name, each in policy.tensors().items()}
    if actor:
        tensors |= {f"actor/{name}": each for name, each in actor.tensors().items()}
    if selector:
        tensors |= {f"chooser/{name}": each for name, each in selector.tensors().items()}
    if styles.timeline and styles.transitions is not None:
        tensors |= {f"timeline/{name}": getattr(styles.timeline, name) for name in TIMELINE}
        tensors["styles/transitions"] = styles.transitions
    if styles.discriminant:
        tensors |= {f"views/{name}": each for name, each in styles.discriminant.tensors().items()}
    if styles.tree:
        tensors["tree/leaves"] = styles.tree.leaves.astype(np.int32)
        tensors["tree/ancestors"] = styles.tree.ancestors.astype(np.int32)
    if styles.groups:
        tensors["groups/of_episodes"] = styles.groups.of_episodes.astype(np.int32)
    # safetensors writes a transposed view's memory as if it were in order.
    ordered = {name: np.ascontiguousarray(each) for name, each in tensors.items()}
    return safetensors.numpy.save(ordered)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_weights(folder: Path, manifest: Manifest) -> Weights:
    try:
        content = (folder / NAME).read_bytes()
    except OSError as error:
        raise InputError(f"{NAME} cannot be read ({error}). Copy the run again.") from None
    if checksum(content) != manifest.weights_sha256:
        raise InputError(f"{NAME} is damaged, or is another run's. Copy the run again, or refit.")
    return decode_weights(content, manifest)


def decode_weights(content: bytes, manifest: Manifest) -> Weights:
    tensors = safetensors.numpy.load(content)

    def under(prefix: str) -> dict[str, np.ndarray]:
        return {name[len(prefix) :]: x for name, x in tensors.items() if name.startswith(prefix)}

    def restored(prefix: str, description: PolicyDescription) -> Policy:
        observations, actions = manifest.observation_space, manifest.action_space
        network = NETWORKS[type(description)].restore(description, under(prefix), actions)
        return Policy(
            observations, restore_normaliser(under(prefix), observations), network, actions
        )

    records = list(enumerate(manifest.styles))
    try:
        timeline = (tensors[f"timeline/{name}"] for name in TIMELINE)
        styles = Styles(
            posterior=tensors["styles/posterior"],
            held_out_gain=manifest.held_out_gain,
            fingerprint=manifest.data.fingerprint,
            method=manifest.method.name,
            settings=manifest.method.settings,
            clones=tuple(restored(f"clone{at}/", each.clone) for at, each in records),
            e_step=manifest.e_step,
            frequencies=tensors["styles/frequencies"],
            centres=tensors["styles/centres"],
            discriminant=Discriminant.restore(under("views/"))
            if "views/gains" in tensors
            else None,
            timeline=Timeline(*timeline) if manifest.switching else None,
            transitions=tensors["styles/transitions"] if manifest.switching else None,
            tree=_tree(tensors, manifest),
            groups=_groups(tensors, manifest),
            names=manifest.names,
            options=manifest.data.options,
        )
        policies = [restored(f"policy{at}/", each.policy) for at, each in records if each.policy]
        actor = restored("actor/", manifest.actor) if manifest.actor else None
        selector = (
            StyleSelector.restore(manifest.selector, under("chooser/"))
            if manifest.selector
            else None
        )
        novelty_models = (
            restore_novelty_models(tensors, len(records)) if manifest.assessment else ()
        )
        blank = np.zeros((1, manifest.observation_space.size), np.float32)
        for policy in (styles.clones[0], *policies, *filter(None, [actor])):
            policy.respond(blank, None, None)
        if styles.posterior.shape != (manifest.data.episodes, len(records)):
            raise ValueError("the posterior has another shape")
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(f"the manifest is damaged: it does not fit {NAME} ({error}).") from None
    except KeyError as error:
        raise InputError(f"the manifest is damaged: {NAME} has no tensor {error}.") from None
    return styles, tuple(policies), actor, selector, novelty_models


def _tree(tensors: Mapping[str, np.ndarray], manifest: Manifest) -> Tree | None:
    if manifest.splits is None:
        return None
    leaves, ancestors = (tensors[f"tree/{name}"].astype(int) for name in ("leaves", "ancestors"))
    if ancestors.shape[1] != len(manifest.splits) + 1:
        raise ValueError("the tree has another number of splits")
    return Tree(leaves, ancestors, manifest.splits)


def _groups(tensors: Mapping[str, np.ndarray], manifest: Manifest) -> Groups | None:
    if manifest.groups is None:
        return None
    of_episodes = tensors["groups/of_episodes"].astype(int)
    if of_episodes.max() + 1 != len(manifest.groups.names):
        raise ValueError("it has another number of groups")
    return Groups(manifest.groups.column, manifest.groups.names, of_episodes)
