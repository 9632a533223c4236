"""Evaluates expressions. Operators are calls of the `operator` module's functions, which the library's table has."""

import ast
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from sb3_pes.jit.scalars import negate
from sb3_pes.trace import loops
from sb3_pes.trace.attributes import Super, get_attribute, known_target, set_attribute
from sb3_pes.trace.flow import Flow, NotKnown
from sb3_pes.trace.library.protocols import Slice, elements, truth, unpack
from sb3_pes.trace.library.table import WRITING
from sb3_pes.trace.scopes import Closure, Frame
from sb3_pes.trace.source import Definition
from sb3_pes.trace.values import Mapping, Unknown, Value, new_items, number

_NAMES = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod", "Pow": "pow",
    "MatMult": "matmul", "BitAnd": "and", "BitOr": "or", "BitXor": "xor", "LShift": "lshift", "RShift": "rshift",
    "USub": "neg", "UAdd": "pos", "Invert": "invert", "Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt",
    "GtE": "ge",
}  # fmt: skip
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "clear", "sort", "update", "fill", "setdefault", "reverse")


def operator_of(node: ast.AST, in_place: bool = False) -> Callable[..., Any]:
    return getattr(operator, f"__{'i' * in_place}{_NAMES[type(node).__name__]}__")


class Expressions:
    def __init__(self, flow: Flow, frame: Frame) -> None:
        self.flow, self.frame = flow, frame

    def locate(self, node: ast.expr | ast.stmt) -> None:
        if not self.frame.module.is_library:
            self.flow.where = self.frame.module.file, node.lineno

    def __call__(self, node: ast.expr) -> Value:
        if (method := getattr(self, f"_{type(node).__name__}", None)) is None:
            return self.flow.refuse(f"it has the expression `{ast.unparse(node)}`")
        return method(node)

    def holds(self, node: ast.expr) -> Any:
        return truth(self.flow, self(node))

    def name_of(self, node: ast.Attribute) -> str:
        is_private = node.attr.startswith("__") and not node.attr.endswith("__") and self.frame.module.class_name
        return f"_{self.frame.module.class_name}{node.attr}" if is_private else node.attr

    def assign(self, target: ast.expr, value: Value) -> None:
        flow = self.flow
        match target:
            case ast.Name(id=name):
                self.frame.assign(name, value)
            case ast.Attribute():
                set_attribute(flow, self(target.value), self.name_of(target), value)
            case ast.Subscript():
                flow.call(operator.setitem, self(target.value), self(target.slice), value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                star = next((index for index, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
                for part, each in zip(parts, unpack(flow, value, len(parts), star), strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, each)

    def closure(self, definition: Definition) -> Closure:
        spec = definition.args
        names = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        defaults = dict(zip(names[len(names) - len(spec.defaults) :], map(self, spec.defaults), strict=True))
        defaults |= {each.arg: self(value) for each, value in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if value}
        return Closure(definition, self.frame.module, self.frame, defaults)

    def _spread(self, nodes: Sequence[ast.expr], use: Callable[[list[Value]], Value]) -> Value:
        """Evaluate, and then `use` the values with the starred ones spread."""
        values = [self(node.value if isinstance(node, ast.Starred) else node) for node in nodes]
        if not any(isinstance(node, ast.Starred) for node in nodes):
            return use(values)

        def use_spread() -> Value:
            spread: list[Value] = []
            for node, value in zip(nodes, values, strict=True):
                spread += elements(self.flow, value) if isinstance(node, ast.Starred) else [value]
            return use(spread)

        return self.flow.attempt(use_spread)

    def _Constant(self, node: ast.Constant) -> Value:
        return node.value

    def _Name(self, node: ast.Name) -> Value:
        return self.frame.load(node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        frame, value = self.frame, self(node.value)
        while frame.cls is types.GeneratorType and frame.parent is not None:
            frame = frame.parent
        frame.assign(node.target.id, value)
        return value

    def _Attribute(self, node: ast.Attribute) -> Value:
        owner = self(node.value)
        if node.attr in _MUTATORS and type(self.flow.narrow(owner)) is Unknown:
            return self.flow.attempt(lambda: known_target(self.flow, owner))
        if node.attr.startswith(WRITING) and type(self.flow.narrow(owner)) is Unknown:
            return self.flow.refuse(f"it calls {node.attr}", "Move it out of step and reset.", may_act=True)
        return get_attribute(self.flow, owner, self.name_of(node))

    def _Subscript(self, node: ast.Subscript) -> Value:
        return self.flow.call(operator.getitem, self(node.value), self(node.slice))

    def _Slice(self, node: ast.Slice) -> Value:
        return Slice(*(part and self(part) for part in (node.lower, node.upper, node.step))).simplified()

    def _Tuple(self, node: ast.Tuple) -> Value:
        return self._spread(node.elts, tuple)

    def _List(self, node: ast.List) -> Value:
        return self._spread(node.elts, lambda items: new_items(list, items, self.flow.mask))

    def _Set(self, node: ast.Set) -> Value:
        return self._spread(node.elts, lambda items: self.flow.call(frozenset, tuple(items)))

    def _Dict(self, node: ast.Dict) -> Value:
        result = Mapping(dict, None, self.flow.mask)
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                self.flow.for_effect(self.flow.call(dict.update, result, self(value)))
            else:
                self.flow.call(operator.setitem, result, self(key), self(value))
        return result

    def _Lambda(self, node: ast.Lambda) -> Value:
        return self.closure(node)

    def _JoinedStr(self, node: ast.JoinedStr) -> Value:
        return self.flow.call(str.join, "", tuple(map(self, node.values)))

    def _FormattedValue(self, node: ast.FormattedValue) -> Value:
        value = self(node.value)
        if node.conversion != -1:
            value = self.flow.call(str if chr(node.conversion) == "s" else repr, value)
        return self.flow.call(format, value, self(node.format_spec) if node.format_spec else "")

    def _BinOp(self, node: ast.BinOp) -> Value:
        return self.flow.call(operator_of(node.op), self(node.left), self(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return number(negate(self.holds(node.operand)), bool)
        return self.flow.call(operator_of(node.op), self(node.operand))

    def _BoolOp(self, node: ast.BoolOp, first: int = 0) -> Value:
        value = self(node.values[first])
        if first == len(node.values) - 1:
            return value
        goes_on = truth(self.flow, value) if isinstance(node.op, ast.And) else negate(truth(self.flow, value))
        return self.flow.branch([(goes_on, lambda: self._BoolOp(node, first + 1)), (True, lambda: value)])

    def _IfExp(self, node: ast.IfExp) -> Value:
        return self.flow.branch([(self.holds(node.test), lambda: self(node.body)), (True, lambda: self(node.orelse))])

    def _compare(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(op, ast.Is | ast.IsNot):
            value = self.flow.call(operator.is_, left, right)
        elif isinstance(op, ast.In | ast.NotIn):
            value = self.flow.call(operator.contains, right, left)
        else:
            value = self.flow.call(operator_of(op), left, right)
        return number(negate(truth(self.flow, value)), bool) if isinstance(op, ast.IsNot | ast.NotIn) else value

    def _Compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, index: int) -> Value:
            right = self(node.comparators[index])
            value = self._compare(node.ops[index], left, right)
            if index == len(node.ops) - 1:
                return value
            return self.flow.branch([(truth(self.flow, value), lambda: chain(right, index + 1)), (True, lambda: value)])

        return chain(self(node.left), 0)

    def _Call(self, node: ast.Call) -> Value:
        flow, function = self.flow, self(node.func)
        if function is super:
            if node.args:
                return Super(*map(self, node.args))
            return Super(self.frame.load("__class__"), self.frame.first_argument)

        def call(args: list[Value]) -> Value:
            values = [(each.arg, self(each.value)) for each in node.keywords]

            def with_keywords() -> Value:
                kwargs: dict[str, Value] = {}
                for name, value in values:
                    kwargs |= {name: value} if name else flow.entries(flow.resolve(value))
                self.locate(node)
                return flow.call(function, *args, **kwargs)

            return flow.attempt(with_keywords)

        return self._spread(node.args, call)

    def each(self, iterable: Value, body: Callable[[Value], None]) -> None:
        """Run `body` on each item, unrolled. For an unknown iterable it runs once, in unknown rows."""
        flow = self.flow

        def run() -> None:
            try:
                items = elements(flow, iterable, lazily=True)
            except NotKnown as not_known:
                once = functools.partial(loops.one_pass, flow, body, not_known.value)
                flow.branch([(flow.poison(not_known.value, bool), once), (True, lambda: None)])
                return
            for item in items:
                loops.one_pass(flow, body, item)

        flow.attempt(run)

    def _comprehend(self, generators: list[ast.comprehension], add: Callable[[Expressions], None]) -> None:
        inner = Expressions(self.flow, Frame(self.flow, self.frame.module, self.frame, {}))
        inner.frame.cls = types.GeneratorType

        def level(index: int) -> None:
            def body(item: Value) -> None:
                inner.assign(generators[index].target, item)
                for test in generators[index].ifs:
                    self.flow.branch([(inner.holds(test), lambda: None), (True, skip)])
                if index + 1 < len(generators):
                    level(index + 1)
                else:
                    add(inner)

            inner.each(inner(generators[index].iter), body)

        def skip() -> None:
            raise self.flow.escape("continue")

        level(0)

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> Value:
        result = new_items(list, (), self.flow.mask)
        self._comprehend(node.generators, lambda inner: self.flow.call(list.append, result, inner(node.elt)))
        return result

    def _GeneratorExp(self, node: ast.GeneratorExp) -> Value:
        result = self._ListComp(node)
        result.cls = types.GeneratorType
        return result

    def _SetComp(self, node: ast.SetComp) -> Value:
        return self.flow.call(frozenset, self._ListComp(node))

    def _DictComp(self, node: ast.DictComp) -> Value:
        result = Mapping(dict, None, self.flow.mask)
        self._comprehend(
            node.generators, lambda inner: self.flow.call(operator.setitem, result, inner(node.key), inner(node.value))
        )
        return result
