"""Functions that are followed, and the names that they see."""

import ast
import builtins
import itertools
from dataclasses import dataclass
from typing import Any

from sb3_pes.jit.graph import Untraceable
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.source import Definition, definition_of
from sb3_pes.trace.values import Choice, Instance, Mapping, Store, Value, serial_numbers


@dataclass(frozen=True)
class Module:
    """What a real function sees beyond its own names."""

    globals: Store
    cells: dict[str, Store]
    file: str
    class_name: str  # for mangling private names
    is_library: bool  # one of the table's own definitions


class Frame(Store):
    """The variables of one call, or of one comprehension."""

    def __init__(self, flow: Flow, module: Module, parent: Frame | None, variables: dict[str, Value]) -> None:
        super().__init__(None, variables, flow.mask)
        self.flow, self.module, self.parent = flow, module, parent
        self.first_argument: Value = next(iter(variables.values()), parent and parent.first_argument)
        self.declared: dict[str, tuple[Store, str]] = {}

    def find(self, name: str) -> tuple[Store, str]:
        if name in self.declared:
            return self.declared[name]
        if name in self.slots:
            return self, name
        return self.find_outside(name)

    def find_outside(self, name: str) -> tuple[Store, str]:
        if self.parent is not None:
            return self.parent.find(name)
        return (self.module.cells[name], "cell_contents") if name in self.module.cells else (self.module.globals, name)

    def load(self, name: str) -> Value:
        store, key = self.find(name)
        value = self.flow.read(store, key)
        if value is MISSING and store is self.module.globals:
            value = getattr(builtins, name, MISSING)
        return present(self.flow, value, NameError(name))

    def assign(self, name: str, value: Value) -> None:
        self.flow.write(*self.declared.get(name, (self, name)), value)


def present(flow: Flow, value: Value, error: Exception) -> Value:
    """The value, with `error` raised in the rows where it is missing."""

    def checked() -> Value:
        narrowed = flow.narrow(value)
        if narrowed is MISSING:
            raise flow.fail(error)
        return flow.resolve(narrowed) if may_be_missing(narrowed) else narrowed

    return flow.attempt(checked) if may_be_missing(value) else value


def may_be_missing(value: Value) -> bool:
    return value is MISSING or (type(value) is Choice and any(each is MISSING for _, each in value.alternatives))


class Closure:
    """A function to follow."""

    def __init__(self, definition: Definition, module: Module, parent: Frame | None, defaults: dict[str, Value]) -> None:
        self.definition, self.module, self.parent, self.defaults = definition, module, parent, defaults
        self.serial = next(serial_numbers)

    @staticmethod
    def of(flow: Flow, function: Instance) -> Closure:
        code = flow.read(function, "__code__")
        scope, file = function.real.__globals__, code.co_filename
        if file == "<dynamic-code>":  # cloudpickle has dropped the name
            file = scope.get("__file__", file)
        definition = definition_of(code, file)
        cells = dict(zip(code.co_freevars, flow.read(function, "__closure__") or (), strict=True))
        outer = code.co_qualname.split(".")
        classes = [name for name, after in itertools.pairwise(outer) if "<locals>" not in (name, after)]
        is_library = scope.get("__name__", "").startswith("sb3_pes.")
        module = Module(flow.heap.shared(scope), cells, file, "".join(classes[-1:]).lstrip("_"), is_library)
        names = [each.arg for each in (*definition.args.posonlyargs, *definition.args.args)]
        defaults = dict(zip(reversed(names), reversed(flow.read(function, "__defaults__") or ()), strict=False))
        keyword_defaults = flow.read(function, "__kwdefaults__")
        return Closure(definition, module, None, defaults | (keyword_defaults.slots if keyword_defaults else {}))

    def bind(self, flow: Flow, args: tuple[Value, ...], kwargs: dict[str, Any]) -> Frame:
        spec: ast.arguments = self.definition.args
        positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        named = [each.arg for each in (*spec.args, *spec.kwonlyargs)]
        given = dict(zip(positional, args, strict=False))
        extra = {name: value for name, value in kwargs.items() if name not in named or name in given}
        given = given | {name: value for name, value in self.defaults.items() if name not in given}
        given |= {name: value for name, value in kwargs.items() if name not in extra}
        has_too_many = (extra and not spec.kwarg) or (len(args) > len(positional) and not spec.vararg)
        if has_too_many or {*positional, *named} - given.keys():
            name = getattr(self.definition, "name", "<lambda>").strip("_")
            if self.module.is_library:
                raise Untraceable(f"it calls {name} with arguments that are not supported")
            raise flow.fail(TypeError(f"{name}() got the wrong arguments"))
        if spec.vararg:
            given[spec.vararg.arg] = args[len(positional) :]
        if spec.kwarg:
            given[spec.kwarg.arg] = Mapping(dict, extra, flow.mask)
        return Frame(flow, self.module, self.parent, given)
