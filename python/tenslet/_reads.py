"""Finds in a function's bytecode the variables, attributes and items that it reads."""

from __future__ import annotations

import dataclasses
import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

LOCAL_LOADS = ("LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")
GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
# A constant counts, since it may be given to `getattr`.
NAME_LOADS = (*GLOBAL_LOADS, *ATTRIBUTE_LOADS, "LOAD_DEREF", "LOAD_CONST")
STORES = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")
# These do not interrupt a path.
TRANSPARENT = ("COPY", "EXTENDED_ARG", "NOP", "PUSH_NULL")


class Item(NamedTuple):
    """A subscript by a constant, where a plain string is an attribute's name."""

    key: int | str | tuple[object, ...]


Step = str | Item


class Path(NamedTuple):
    """An expression such as `self.config["scale"]`."""

    # None if the first step is applied to a call's result, or to some other computed value.
    variable: str | None
    is_global: bool
    steps: tuple[Step, ...]
    # Whether it is read only to be counted up, as in `calls += 1`.
    is_counter: bool = False


@dataclasses.dataclass
class Reads:
    paths: set[Path] = dataclasses.field(default_factory=set)
    # Steps that are applied to values which the bytecode alone does not identify.
    unrooted: set[tuple[Step, ...]] = dataclasses.field(default_factory=set)
    # Variables and attributes that it assigns before it reads them, on every branch.
    overwritten: set[str] = dataclasses.field(default_factory=set)
    # The modules that it imports. A relative name starts with dots.
    imports: set[str] = dataclasses.field(default_factory=set)
    # Whether it reads attributes by computed names.
    is_reflective: bool = False


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """They include what its lambdas and comprehensions read of its variables."""
    instructions = list(_instructions(code))
    reads = Reads(overwritten=_overwritten(instructions))
    assigned: set[str] = set()
    for at, instruction in enumerate(instructions):
        name = instruction.argval
        if instruction.opname.startswith("STORE_FAST") or instruction.opname == "STORE_DEREF":
            assigned.update(name if isinstance(name, tuple) else (name,))
        elif instruction.opname == "IMPORT_NAME":
            reads.imports.add("." * instructions[at - 2].argval + name)
        elif instruction.opname == "IMPORT_FROM":
            reads.unrooted.add((name,))
        elif instruction.opname == "MATCH_CLASS":
            # It follows the pattern's keywords, and counts the attributes that go by position.
            reads.unrooted.update((keyword,) for keyword in instructions[at - 1].argval)
            reads.is_reflective |= bool(instruction.arg)

    for path in _paths(instructions, reads):
        if path.variable is not None:
            reads.paths.add(path)
        if path.steps and (path.variable is None or path.variable in assigned):
            reads.unrooted.add(path.steps)

    for nested in code.co_consts:
        if not isinstance(nested, CodeType):
            continue
        inner = reads_of(nested)
        reads.unrooted |= inner.unrooted
        reads.is_reflective |= inner.is_reflective
        for path in inner.paths:
            is_shared = path.variable in nested.co_freevars
            if is_shared:
                reads.paths.add(path)
            if path.steps and not path.is_global and (not is_shared or path.variable in assigned):
                reads.unrooted.add(path.steps)
    return reads


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    return (each for each in dis.get_instructions(code) if each.opname not in TRANSPARENT)


def _overwritten(instructions: list[dis.Instruction]) -> set[str]:
    stored: set[str] = set()
    loaded_first: set[str] = set()
    # The owners and names that are sure to have been assigned: here, and where each jump lands.
    known: set[tuple[object, str]] = set()
    known_at: dict[int, set[tuple[object, str]]] = {}
    for previous, each in itertools.pairwise(instructions):
        for target in [target for target in known_at if target <= each.offset]:
            known &= known_at.pop(target)
        name = each.argval
        owner = previous.argval if each.opname in (*ATTRIBUTE_LOADS, "STORE_ATTR") else None
        if isinstance(owner, tuple) and "FAST" in previous.opname:
            owner = owner[-1]
        if each.opname == "PUSH_EXC_INFO":
            known.clear()
        elif each.opcode in dis.hasjrel and name > each.offset:
            known_at[name] = known & known_at.get(name, known)
        elif each.opname in STORES:
            stored.add(name)
            known.add((owner, name))
        elif each.opname in NAME_LOADS and isinstance(name, str) and (owner, name) not in known:
            loaded_first.add(name)
    return stored - loaded_first


def _paths(instructions: list[dis.Instruction], reads: Reads) -> Iterator[Path]:
    at = 0
    while at < len(instructions):
        first = instructions[at]
        is_global = first.opname in GLOBAL_LOADS
        is_named = at > 0 and instructions[at - 1].argval in ("getattr", "hasattr")
        variable = None
        if is_global or first.opname.startswith(LOCAL_LOADS):
            # One instruction may name two variables, and the path goes on from the second.
            *others, variable = first.argval if isinstance(first.argval, tuple) else (first.argval,)
            yield from (Path(other, False, ()) for other in others)
            reads.is_reflective |= is_global and variable == "vars"
            at += 1
        elif first.opname in ATTRIBUTE_LOADS:
            reads.is_reflective |= first.argval == "__getattribute__"
        else:
            at += 1
            continue

        steps: list[Step] = []
        while step := _step(instructions[at : at + 2], is_first=variable is None and not steps):
            steps.append(step)
            at += 2 if isinstance(step, Item) else 1
        rest = instructions[at : at + 2]
        is_constant = len(rest) == 2 and rest[0].opname in CONSTANT_LOADS
        if is_named and is_constant and isinstance(rest[0].argval, str):
            yield Path(variable, is_global, (*steps, rest[0].argval))
            # Otherwise the constant may be only the start of the name.
            if rest[1].opname in ("PRECALL", "CALL", *CONSTANT_LOADS):
                continue
        reads.is_reflective |= is_named
        if steps or not rest or rest[0].opname != "STORE_ATTR":
            is_counter = is_constant and rest[1].argrepr in ("+=", "-=")
            yield Path(variable, is_global, tuple(steps), is_counter)


def _step(following: list[dis.Instruction], is_first: bool) -> Step | None:
    # After a jump, as in `(a if c else b).scale`, the value may have come from elsewhere.
    if len(following) < 2 or (following[0].is_jump_target and not is_first):
        return None
    first, second = following
    if first.opname in ATTRIBUTE_LOADS:
        return str(first.argval)
    is_subscript = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
    is_key = first.opname in CONSTANT_LOADS and isinstance(first.argval, int | str | tuple)
    if is_key and is_subscript:
        return None if second.is_jump_target else Item(first.argval)
    return None
