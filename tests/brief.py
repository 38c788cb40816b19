"""Short training for tests. As a script, it runs `unbraid` or a Python file in the same way."""

import runpy
import sys
from contextlib import contextmanager
from unittest import mock

STEPS = 10
UNOPTIMISED = "jax_disable_most_optimizations"
# The start of a command line. `unbraid` and its arguments follow, or the path of a script.
COMMAND = (sys.executable, __file__)


@contextmanager
def brief_training(steps=STEPS, optimise=False):
    """Caps every stage of default length at `steps`. None leaves the lengths alone.

    Unoptimised code compiles three times as fast and runs three times as slowly, so `optimise`
    pays only where one compiled function takes more than about 500 steps.
    """
    # JAX reads the environment when it is imported, and conftest.py has to set it first.
    import jax

    from unbraid.training.budget import capped_steps

    before = jax.config.read(UNOPTIMISED)
    jax.config.update(UNOPTIMISED, not optimise)
    try:
        with capped_steps(steps or sys.maxsize):
            yield
    finally:
        jax.config.update(UNOPTIMISED, before)


@contextmanager
def blank_figures():
    """Figures are still built from the data, but Matplotlib neither lays them out nor renders them.

    Rendering is most of a report's time. Use this where a test does not look at the figures.
    """
    with (
        mock.patch("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None),
        mock.patch(
            "matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write("<svg></svg>")
        ),
    ):
        yield


if __name__ == "__main__":
    del sys.argv[0]
    with brief_training():
        run = runpy.run_module if sys.argv[0] == "unbraid" else runpy.run_path
        run(sys.argv[0], run_name="__main__")
