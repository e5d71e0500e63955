"""An import-linter contract that forbids import cycles between modules."""

from graphlib import CycleError, TopologicalSorter
from typing import override

from importlinter import Contract, ContractCheck, output


class AcyclicModulesContract(Contract):
    """No module imports itself through other modules, even in a function or under TYPE_CHECKING.

    The built-in `acyclic_siblings` compares whole packages, and so rejects the config schema, which imports
    each package's settings.
    """

    @override
    def check(self, graph, verbose, **_):
        imports = {
            module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules
        }
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    @override
    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))
