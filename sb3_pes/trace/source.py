"""A function's syntax tree, checked against the code that really runs."""

import ast
import dis
import functools
import linecache
import types
import warnings
from collections.abc import Iterator

from sb3_pes.jit.graph import Untraceable

type Definition = ast.FunctionDef | ast.Lambda

_TELLING = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_ATTR", "STORE_ATTR", "LOAD_GLOBAL", "BINARY_OP", "COMPARE_OP", "UNARY")


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _signature(code: types.CodeType, definition: Definition) -> set[tuple[object, ...]]:
    """The code's names, constants and operators by position. It leaves out assertions, which pytest rewrites."""
    assertions = [node for node in ast.walk(definition) if isinstance(node, ast.Assert)]
    skipped = {line for node in assertions for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    return {
        (each.positions.lineno, each.positions.col_offset, each.argval if each.opname != "BINARY_OP" else each.argrepr)
        for part in _nested(code)
        for each in dis.get_instructions(part)
        if each.opname.startswith((*_TELLING, "LOAD_FAST")) and each.positions and each.positions.lineno not in skipped
        if not isinstance(each.argval, types.CodeType | types.NoneType) and "@" not in str(each.argval)
    }


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> tuple[list[Definition], list[types.CodeType]]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        module = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)], list(_nested(module))


def _spans(definition: Definition, code: types.CodeType) -> bool:
    """Whether this is the definition that `code` was compiled from, where several start on one line."""
    first = min([definition.lineno, *(each.lineno for each in getattr(definition, "decorator_list", ()))])
    if first != code.co_firstlineno or getattr(definition, "name", "<lambda>") != code.co_name:
        return False
    if isinstance(definition, ast.FunctionDef):
        return True
    body = definition.body
    places = [(line, column) for line, _, column, end in code.co_positions() if column or end]
    return all((body.lineno, body.col_offset) <= place <= (body.end_lineno, body.end_col_offset) for place in places)


@functools.lru_cache(maxsize=4096)
def definition_of(code: types.CodeType, filename: str) -> Definition:
    lines = linecache.getlines(filename) or linecache._getlines_from_code(code)  # type: ignore[attr-defined]
    if not lines:
        raise Untraceable(f"the source of {code.co_qualname} is not available", "Define it in a file or a notebook.")
    definitions, codes = _parsed("".join(lines))
    fresh = [each for each in codes if (each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno)]
    for definition in reversed(definitions):  # the innermost first
        if _spans(definition, code) and any(
            each == code or _signature(each, definition) == _signature(code, definition) for each in fresh
        ):
            return definition
    raise Untraceable(f"{filename} has changed since {code.co_qualname} was imported", "Start Python again.")
