"""A digest of all that decides a plan's output: its stages, their code, and the values it reads.

It is the same in every process that builds the same plan. It follows the user's own code through
closures, globals, classes and modules, and knows a library's by name and version.
"""

from typing import NamedTuple

from headrace.core.node import Node
from headrace.ops.provenance.inputs import source_files, state_of_files
from headrace.ops.provenance.values import Digester, has_effect, joined

__all__ = ["has_effect", "provenance", "source_files", "state_of_files"]


class Provenance(NamedTuple):
    values: bytes
    files: tuple[str, ...]


def provenance(plan: Node) -> Provenance:
    digester = Digester()
    for node in plan.sources_first():  # So that a long plan does not make a deep recursion.
        digest = digester.digest(node)
    return Provenance(joined([digest, *digester.module_members()]), tuple(digester.files))
