"""import-linter checks the order of the packages. This checks the modules within them too."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_modules_import_each_other_in_a_circle():
    # grimp also sees imports inside functions and under TYPE_CHECKING.
    graph = grimp.build_graph("unbraid", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "unbraid.api.report" in imports["unbraid.api.run"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))
