"""Nested tuples, lists and dicts, as a flat list of leaves and a structure that can be hashed."""

from collections.abc import Iterable
from typing import Any

# None for a leaf, and else a container's type, its keys and its parts' structures.
Structure = Any
CONTAINERS = (tuple, list, dict)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, collect(tree, leaves)


def collect(tree: Any, leaves: list[Any]) -> Structure:
    if not isinstance(tree, CONTAINERS):
        leaves.append(tree)
        return None
    keys, parts = (tuple(tree), tree.values()) if isinstance(tree, dict) else (None, tree)
    return type(tree), keys, tuple([collect(part, leaves) for part in parts])


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    leaves = iter(leaves)
    if structure is None:
        return next(leaves)
    kind, keys, structures = structure
    parts = [unflatten(own, leaves) for own in structures]
    return kind(zip(keys, parts)) if keys is not None else getattr(kind, "_make", kind)(parts)


def flatten_like(structure: Structure, tree: Any) -> list[Any]:
    """The leaves in the order of another tree's. A list may stand for a tuple."""
    if structure is None:
        if isinstance(tree, CONTAINERS):
            raise ValueError(f"a tensor has become a {type(tree).__name__}")
        return [tree]
    _, keys, structures = structure
    if keys is not None and isinstance(tree, dict) and set(tree) == set(keys):
        tree = [tree[key] for key in keys]
    elif keys is not None or not isinstance(tree, tuple | list) or len(tree) != len(structures):
        raise ValueError(f"{len(structures) if keys is None else keys} parts have become {tree!r}")
    return [leaf for own, part in zip(structures, tree) for leaf in flatten_like(own, part)]
