"""Tells whether saved state belongs to a plan."""

import hashlib
from typing import Any

from headrace.core.node import Node


def last_stage(plan: Node) -> Node:
    """The last stage that has state of its own. What follows, such as a take, may change."""
    while plan.transparent:
        (plan,) = plan.inputs
    return plan


def decisive_stages(plan: Node) -> list[tuple[Node, str]]:
    """The stages that decide what a saved state means, each with what must not change about it."""
    last = last_stage(plan)
    stages = []
    for node in last.walk():
        arguments: dict[str, Any] = node.arguments()
        if node is last:
            arguments = {key: arguments[key] for key in arguments if key not in last.adjustable()}
        if arguments or not node.transparent:
            stages.append((node, repr((node.kind, len(node.inputs), arguments))))
    return stages


def digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=size).digest()


def fingerprint(plan: Node) -> bytes:
    """A digest of an inner plan, in which nothing that has a bearing on its state may change."""
    texts = [text for _, text in decisive_stages(plan)]
    return digest(repr((texts, last_stage(plan).adjustable())), 8)
