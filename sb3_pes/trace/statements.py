"""Runs statements on the rows of the flow's mask."""

import ast
import contextlib
import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial

from sb3_pes.jit.graph import Scalar, Untraceable
from sb3_pes.jit.scalars import both, either
from sb3_pes.trace import loops
from sb3_pes.trace.attributes import get_attribute, set_attribute
from sb3_pes.trace.expressions import Expressions, operator_of
from sb3_pes.trace.flow import Dead, Escape, Flow
from sb3_pes.trace.library.protocols import elements, range_of, truth
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.scopes import Closure, Frame
from sb3_pes.trace.values import Value, is_tuple


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _delegated_to(body: list[ast.stmt]) -> ast.expr | None:
    """The `x` of a function that is only `yield from x`."""
    last = getattr(body[-1], "value", None)
    return last.value if isinstance(last, ast.YieldFrom) and all(map(_is_text, body[:-1])) else None


def _is_raising(caught: Value, escape: Escape) -> bool:
    return escape.kind == "raise" and isinstance(escape.payload, caught)


def follow_function(flow: Flow, function: Closure, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    statements, body = Statements(flow, function.bind(flow, args, kwargs)), function.definition.body
    if isinstance(body, list) and (source := _delegated_to(body)) is not None:
        return flow.call(iter, statements.value(source))
    entry, first, where = flow.mask, len(flow.escapes), flow.where
    try:
        with contextlib.suppress(Dead):
            if isinstance(body, list):
                statements.run(body)
                raise flow.escape("return")
            raise flow.escape("return", statements.value(body))
    finally:
        flow.where = where
    returns = flow.take_escapes(first, lambda escape: escape.kind == "return")
    flow.resume(entry, first)
    if not returns:
        raise Dead
    return flow.choose([(escape.mask, escape.payload) for escape in returns])


class Statements:
    def __init__(self, flow: Flow, frame: Frame) -> None:
        self.flow, self.frame, self.value = flow, frame, Expressions(flow, frame)
        self._handled: list[BaseException] = []

    def run(self, block: Sequence[ast.stmt]) -> None:
        for node in block:
            self.flow.spend(1)
            self.value.locate(node)
            if (method := getattr(self, f"_{type(node).__name__}", None)) is None:
                self.flow.refuse(f"it has the statement `{ast.unparse(node).splitlines()[0]}`", may_act=True)
            else:
                method(node)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self.flow.for_effect(self.value(node.value))

    def _Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.value.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.value.assign(node.target, self.value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        flow, target = self.flow, node.target

        def updated(old: Value) -> Value:
            return flow.call(operator_of(node.op, in_place=True), old, self.value(node.value))

        if isinstance(target, ast.Name):
            self.frame.assign(target.id, updated(self.value(target)))
        elif isinstance(target, ast.Attribute):
            owner, name = self.value(target.value), self.value.name_of(target)
            set_attribute(flow, owner, name, updated(get_attribute(flow, owner, name)))
        else:
            owner, key = self.value(target.value), self.value(target.slice)
            flow.call(operator.setitem, owner, key, updated(flow.call(operator.getitem, owner, key)))

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                self.flow.for_effect(self.flow.call(operator.delitem, self.value(target.value), self.value(target.slice)))
            else:
                self.value.assign(target, MISSING)

    def _Global(self, node: ast.Global) -> None:
        self.frame.declared |= {name: (self.frame.module.globals, name) for name in node.names}

    def _Nonlocal(self, node: ast.Nonlocal) -> None:
        self.frame.declared |= {name: self.frame.find_outside(name) for name in node.names}

    def _module(self, name: str) -> Value:
        return sys.modules.get(name) or self.flow.refuse(f"it imports {name}", "Import it at the top of the file.")

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self.frame.assign(alias.asname or name, self._module(name))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        module = self._module("." * node.level + (node.module or ""))
        for alias in node.names:
            self.frame.assign(alias.asname or alias.name, get_attribute(self.flow, module, alias.name))

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        function: Value = self.value.closure(node)
        for decorator in reversed(node.decorator_list):
            function = self.flow.call(self.value(decorator), function)
        self.frame.assign(node.name, function)

    def _Return(self, node: ast.Return) -> None:
        raise self.flow.escape("return", node.value and self.value(node.value))

    def _Break(self, node: ast.Break) -> None:
        raise self.flow.escape("break")

    def _Continue(self, node: ast.Continue) -> None:
        raise self.flow.escape("continue")

    def _If(self, node: ast.If) -> None:
        self.flow.branch([(self.value.holds(node.test), partial(self.run, node.body)), (True, partial(self.run, node.orelse))])

    # Loops

    def _finish_unless(self, condition: Scalar) -> None:
        def finish() -> None:
            raise self.flow.escape("finish")

        self.flow.branch([(condition, lambda: None), (True, finish)])

    def _loop(self, node: ast.For | ast.While, passes: Callable[[], None]) -> None:
        flow, entry, first = self.flow, self.flow.mask, len(self.flow.escapes)
        with contextlib.suppress(Dead):
            flow.attempt(passes)
        flow.take_escapes(first, lambda escape: escape.kind == "finish")
        n_inner = len(flow.escapes)
        with contextlib.suppress(Dead):
            flow.resume(entry, first)
            self.run(node.orelse)
        flow.escapes[first:n_inner] = [escape for escape in flow.escapes[first:n_inner] if escape.kind != "break"]
        flow.resume(entry, first)

    def _While(self, node: ast.While) -> None:
        def body(_: Value) -> None:
            self.value.locate(node)
            self._finish_unless(self.value.holds(node.test))
            self.run(node.body)

        self._loop(node, lambda: loops.run_while(self.flow, body))

    def _For(self, node: ast.For) -> None:
        flow, iterable = self.flow, self.value(node.iter)

        def body(item: Value) -> None:
            self.value.assign(node.target, item)
            self.run(node.body)

        if (bounds := range_of(flow, iterable)) is None:
            return self._loop(node, lambda: self.value.each(iterable, body))
        start, stop, step = bounds

        def counted(count: Value) -> None:
            index = flow.call(operator.add, start, flow.call(operator.mul, count, step))
            self._finish_unless(truth(flow, flow.call(operator.lt if step > 0 else operator.gt, index, stop)))
            body(index)

        return self._loop(node, lambda: loops.run_while(flow, counted, len(iterable) if type(iterable) is range else None))

    # Exceptions

    def _Assert(self, node: ast.Assert) -> None:
        def fail() -> None:
            raise self.flow.fail(AssertionError(ast.unparse(node.test)))

        if __debug__:
            self.flow.branch([(self.value.holds(node.test), lambda: None), (True, fail)])

    def _Raise(self, node: ast.Raise) -> None:
        error: Value = self.value(node.exc) if node.exc else self._handled[-1]
        is_class = isinstance(error, type)
        raise self.flow.fail(error.__new__(error) if is_class else error)

    def _Try(self, node: ast.Try) -> None:
        flow, entry, first = self.flow, self.flow.mask, len(self.flow.escapes)
        caught = [self.value(handler.type) if handler.type else BaseException for handler in node.handlers]
        outer, flow.handlers = flow.handlers, flow.handlers + caught
        try:
            with contextlib.suppress(Dead):
                self.run(node.body)
        finally:
            flow.handlers = outer
        arms = []
        for handler, kind in zip(node.handlers, caught, strict=True):
            raised = flow.take_escapes(first, partial(_is_raising, kind))
            arms += [(escape.mask, partial(self._handle, handler, escape.payload)) for escape in raised]
        with contextlib.suppress(Dead):
            flow.resume(entry, first)
            flow.branch([*arms, (True, partial(self.run, node.orelse))])
        with contextlib.suppress(Dead):
            flow.mask = entry
            self.run(node.finalbody)
        flow.resume(entry, first)

    def _handle(self, handler: ast.ExceptHandler, error: BaseException) -> None:
        if handler.name:
            self.frame.assign(handler.name, error)
        self._handled.append(error)
        try:
            self.run(handler.body)
        finally:
            self._handled.pop()

    def _With(self, node: ast.With) -> None:
        for item in node.items:
            if self.value(item.context_expr) is not contextlib.nullcontext:
                self.flow.refuse(f"it enters `{ast.unparse(item.context_expr)}`")
            if item.optional_vars:
                self.value.assign(item.optional_vars, self.flow.refuse("it uses what `with` gives"))
        self.run(node.body)

    # Patterns

    def _matches(self, pattern: ast.pattern, subject: Value) -> Scalar:
        flow = self.flow
        match pattern:
            case ast.MatchValue():
                return truth(flow, flow.call(operator.eq, subject, self.value(pattern.value)))
            case ast.MatchSingleton():
                return truth(flow, flow.call(operator.is_, subject, pattern.value))
            case ast.MatchOr(patterns=[first, *others]):
                return either(self._matches(first, subject), self._matches(ast.MatchOr(others), subject) if others else False)
            case ast.MatchAs():
                if pattern.name:
                    self.frame.assign(pattern.name, subject)
                return self._matches(pattern.pattern, subject) if pattern.pattern else True
            case ast.MatchSequence(patterns=parts) if is_tuple(subject) and len(parts) == len(subject):
                result = True
                for part, each in zip(parts, elements(flow, subject), strict=True):
                    result = both(result, self._matches(part, each))
                return result
        raise Untraceable(f"it matches the pattern `{ast.unparse(pattern)}`", "Write it with `if`.")

    def _Match(self, node: ast.Match) -> None:
        flow, subject = self.flow, self.value(node.subject)

        def try_case(index: int) -> None:
            if index == len(node.cases):
                return
            case = node.cases[index]
            holds = self._matches(case.pattern, subject)
            if case.guard is not None:
                holds = truth(flow, flow.branch([(holds, partial(self.value, case.guard)), (True, lambda: False)]))
            flow.branch([(holds, partial(self.run, case.body)), (True, partial(try_case, index + 1))])

        flow.attempt(partial(try_case, 0))
