"""A learner plugin that clones only the episodes with the highest returns in each style.

pip install ./examples/top_share
unbraid fit logs.npz --learner top-share --set share=0.1 --out runs/top
"""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import optax
from msgspec import Meta

from unbraid.extend import Learner, Workbench


class TopShare(Learner):
    name = "top-share"

    # Each field is a setting. The settings steps, hidden and batch_size are inherited.
    share: Annotated[float, Meta(gt=0, le=1)] = 0.3
    learning_rate: Annotated[float, Meta(gt=0)] = 3e-3

    def policies(self, work: Workbench) -> list:
        own = (work.returns[work.labels == style] for style in range(work.styles))
        least = np.array([np.quantile(each, 1 - self.share) for each in own])
        kept = jnp.asarray(work.returns >= least[work.labels])
        optimiser = optax.adam(optax.cosine_decay_schedule(self.learning_rate, self.steps))

        def loss(networks, batch):
            weights = batch.style_weights * kept[batch.episode, None]
            fits = jnp.stack([work.log_likelihood(each, batch) for each in networks], 1)
            return -((weights * fits).sum(0) / (weights.sum(0) + 1)).mean()

        def update(state, batch, key):
            networks, moments = state
            value, gradient = jax.value_and_grad(loss)(networks, batch)
            moves, moments = optimiser.update(gradient, moments)
            return (optax.apply_updates(networks, moves), moments), value

        networks = [work.network(self.hidden) for _ in range(work.styles)]
        state = networks, optimiser.init(networks)
        sizes = {"steps": self.steps, "batch_size": self.batch_size}
        return work.train("cloning the best", update, state, **sizes)[0]
