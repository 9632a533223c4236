"""Prints a graph's nodes as LLVM IR on vectors of `width` rows. It decides nothing."""

import struct
from collections.abc import Iterable

import numpy as np

from sb3_pes.jit import draws
from sb3_pes.jit.graph import Node, Scalar, type_of
from sb3_pes.jit.operations import OPERATIONS

ELEMENTS = {bool: "i1", int: "i64", float: "double"}

# Calls a C function for each lane of the mask.
_DRAW = """
declare {result} @random_{name}(ptr{c_types})
define internal <{W} x {result}> @draw.{name}(ptr %streams, {I} %offsets, {B} %mask{parameters}) noinline nounwind {{
entry:
%scratch = alloca [32 x i64]
store i64 0, ptr %scratch
%bitgen = alloca [5 x ptr]
store [5 x ptr] [ptr null, ptr @next_uint64, ptr @next_uint32, ptr @next_double, ptr @next_uint64], ptr %bitgen
%results = alloca <{W} x {result}>
store <{W} x {result}> zeroinitializer, ptr %results
%offsets.at = alloca {I}
store {I} %offsets, ptr %offsets.at
{spills}
%all = bitcast {B} %mask to i{W}
br label %test
test:
%left = phi i{W} [%all, %entry], [%others, %draw]
%finished = icmp eq i{W} %left, 0
br i1 %finished, label %exit, label %draw
draw:
%lane = call i{W} @llvm.cttz(i{W} %left, i1 true)
%below = sub i{W} %left, 1
%others = and i{W} %left, %below
%offset.at = getelementptr i64, ptr %offsets.at, i{W} %lane
%offset = load i64, ptr %offset.at
%stream = getelementptr i8, ptr %streams, i64 %offset
store ptr %stream, ptr %bitgen
{loads}
%value = call {result} @random_{name}(ptr %bitgen{arguments})
%value.at = getelementptr {result}, ptr %results, i{W} %lane
store {result} %value, ptr %value.at
br label %test
exit:
%vector = load <{W} x {result}>, ptr %results
ret <{W} x {result}> %vector
}}
"""

_GATHERING = """
define internal {I} @gather.lanes(<{W} x ptr> %at, {B} %mask) {inlining} nounwind {{
%values = call {I} @llvm.masked.gather(<{W} x ptr> align 8 %at, {B} %mask, {I} zeroinitializer)
ret {I} %values
}}
define internal void @scatter.lanes({F} %values, <{W} x ptr> %at, {B} %mask) {inlining} nounwind {{
call void @llvm.masked.scatter({F} %values, <{W} x ptr> align 8 %at, {B} %mask)
ret void
}}
"""


class Renderer:
    """The frame around the lines defines `%live`, each "load" node, and for each array in `arrays` its
    address `%a0`, the offsets of the rows `%a0.rows`, and the stride of its second axis `%a0.strides`.
    For an array with "own_element" nodes, `%a0.lanes` is a copy that has a vector for each column."""

    def __init__(self, needed: set[Node], width: int, block: str) -> None:
        self._needed, self._width, self.block = needed, width, block
        self.types = {"W": str(width)} | {
            letter: f"<{width} x {element}>" for letter, element in zip("BIFS", ("i1", "i64", "double", "float"), strict=True)
        }
        # Only AVX-512 has these as instructions. Elsewhere each takes a branch a lane, which is slow to compile inline.
        self._gathering = _GATHERING.format(inlining="alwaysinline" if width == 8 else "noinline", **self.types)
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self.definitions: dict[str, str] = {}
        self.arrays: dict[str, str] = {}
        self._names: dict[Node, str] = {}
        self._blocks_around: dict[Node, tuple[str, str]] = {}

    def vector(self, kind: type | None) -> str:
        return f"<{self._width} x {ELEMENTS[kind or bool]}>"

    def name(self, value: Scalar) -> str:
        if type(value) is Node:
            return self._names.setdefault(value, f"%v{len(self._names)}")
        if type(value) is float:
            return f"splat (double 0x{struct.pack('>d', value).hex()})"
        return f"splat ({ELEMENTS[type(value)]} {(value + 2**63) % 2**64 - 2**63})"

    def typed(self, value: Scalar) -> str:
        return f"{self.vector(type_of(value))} {self.name(value)}"

    def array(self, name: str) -> str:
        return self.arrays.setdefault(name, f"%a{len(self.arrays)}")

    def print(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node in self._needed:
                (self._operation if node.op in OPERATIONS else getattr(self, f"_{node.op}"))(node)

    def _write(self, template: str, node: Node, **fields: object) -> None:
        self.lines.append(template.format(*map(self.name, node.operands), r=self.name(node), **self.types, **fields))

    def _enter(self, block: str) -> None:
        self.lines.append(f"{block[1:]}:")
        self.block = block

    def _operation(self, node: Node) -> None:
        kind = type_of(node.operands[-1])
        template = OPERATIONS[node.op].templates[kind]
        self._write(template if "{r}" in template else "{r} = " + template, node, T=self.vector(kind))

    def _branch(self, region: Node, taken: str) -> None:
        self._write("{r}.lanes = and {B} {0}, %live\n{r}.any = call i1 @llvm.vector.reduce.or({B} {r}.lanes)", region)
        self._write("br i1 {r}.any, label {taken}, label {r}.after", region, taken=taken)

    def _loop(self, region: Node) -> None:
        before, head = self.block, f"{self.name(region)}.head"
        self.lines.append(f"br label {head}")
        self._enter(head)
        first_line = len(self.lines)
        self.print(node for node in region.body if node.op != "carried")
        body, self.lines[first_line:] = self.lines[first_line:], []
        for node in region.body:
            if node.op == "carried" and node in self._needed:
                phi = "{r} = phi {T} [{0}, {before}], [{1}, {last}]"
                self._write(phi, node, T=self.vector(node.type), before=before, last=self.block)
        self.lines += body
        self._branch(region, head)
        self._enter(f"{self.name(region)}.after")

    def _when(self, region: Node) -> None:
        before, taken, after = self.block, f"{self.name(region)}.taken", f"{self.name(region)}.after"
        self._branch(region, taken)
        self._enter(taken)
        self.print(region.body)
        self._blocks_around[region] = before, self.block
        self.lines.append(f"br label {after}")
        self._enter(after)

    def _merged(self, node: Node) -> None:
        before, last = self._blocks_around[node.detail]
        self._write("{r} = phi {T} [{0}, {last}], [{1}, {before}]", node, T=self.vector(node.type), before=before, last=last)

    def _column(self, node: Node) -> None:
        self.allocations.append(f"{self.name(node)} = alloca {self.vector(node.type)}, i64 {node.detail}")

    def _cell(self, node: Node, element: str, memory: str, name: str = "at") -> None:
        """The address of the row that the first operand names. That is the same in every lane."""
        template = "{r}.row = extractelement {I} {0}, i32 0\n{r}.{name} = getelementptr {E}, ptr {memory}, i64 {r}.row"
        self._write(template, node, E=element, memory=memory, name=name)

    def _put(self, node: Node) -> None:
        self._cell(node, self.types["I"], self.name(node.detail))
        self._write("store {value}, ptr {r}.at", node, value=self.typed(node.operands[1]))

    def _get(self, node: Node) -> None:
        self._cell(node, self.types["I"], self.name(node.detail))
        self._write("{r} = load {T}, ptr {r}.at", node, T=self.vector(node.type))

    def _constants(self, content: bytes) -> str:
        text = "\\" + content.hex("\\")
        table = self.definitions.setdefault(text, f"@table{len(self.definitions)}").split()[0]
        self.definitions[text] = f'{table} = private constant [{len(content)} x i8] c"{text}", align 8'
        return table

    def _broadcast(self, node: Node) -> None:
        template = """{r}.one = load {E}, ptr {r}.at
            {r}.first = insertelement {T} poison, {E} {r}.one, i32 0
            {r} = shufflevector {T} {r}.first, {T} poison, <{W} x i32> zeroinitializer"""
        self._write(template, node, T=self.vector(node.type), E=ELEMENTS[node.type or int])

    def _lookup(self, node: Node) -> None:
        self._cell(node, "i64", self._constants(node.detail))
        self._broadcast(node)

    def _host(self, node: Node) -> None:
        """The operands are the mask, the function's address and its inputs. The outputs follow those in the block."""
        name, inputs = self.name(node), node.operands[2:]
        self.allocations.append(f"{name} = alloca {self.types['F']}, i64 {len(inputs) + node.detail}")
        self.lines.append(
            f"call void @llvm.memset(ptr {name}, i8 0, i64 {8 * self._width * (len(inputs) + node.detail)}, i1 0)"
        )
        for index, value in enumerate(inputs):
            self.lines.append(f"{name}.{index} = getelementptr {self.types['F']}, ptr {name}, i64 {index}")
            self.lines.append(f"store {self.typed(value)}, ptr {name}.{index}")
        template = """{r}.lanes = and {B} {0}, %live
            {r}.bits = bitcast {B} {r}.lanes to i{W}
            {r}.wide = zext i{W} {r}.bits to i64
            {r}.address = extractelement {I} {1}, i32 0
            {r}.function = inttoptr i64 {r}.address to ptr
            call void {r}.function(ptr {r}, i64 {W}, i64 {r}.wide)"""
        self._write(template, node)

    _result = _get

    def _load(self, node: Node) -> None:
        pass

    def _shared(self, node: Node) -> None:
        """A column of an array whose rows are all one."""
        name, column = node.detail
        self._write("{r}.at = getelementptr i64, ptr {array}, i64 {column}", node, array=self.array(name), column=column)
        self._broadcast(node)

    def _element_address(self, node: Node, element: str, memory: str) -> None:
        self._cell(node, element, memory, "base")
        self._write("{r}.at = getelementptr {E}, ptr {r}.base, i64 {offset}", node, E=element, offset=node.detail[1])

    def _shared_element(self, node: Node) -> None:
        self._element_address(node, "i64", self.array(node.detail[0]))
        self._broadcast(node)

    def _own_element(self, node: Node) -> None:
        self._element_address(node, self.types["F"], f"{self.array(node.detail[0])}.lanes")
        self._write("{r} = load {F}, ptr {r}.at", node)

    def _address(self, node: Node) -> None:
        """Of `array[row, index, column]`, where the index is the first operand."""
        template = """{r}.along = mul {I} {0}, {array}.strides
            {r}.offsets = add {I} {r}.along, {array}.rows
            {r}.column = getelementptr i64, ptr {array}, i64 {column}
            {r}.at = getelementptr i8, ptr {r}.column, {I} {r}.offsets"""
        self._write(template, node, array=self.array(node.detail[0]), column=node.detail[1])

    def _gather(self, node: Node) -> None:
        self.definitions["gather"] = self._gathering
        template = "{r}.bits = call {I} @gather.lanes(<{W} x ptr> {r}.at, {B} %live)\n{r} = bitcast {I} {r}.bits to {T}"
        self._write(template, node, T=self.vector(node.type))

    def _fetch(self, node: Node) -> None:
        self._address(node)
        self._gather(node)

    def _record(self, node: Node) -> None:
        self._address(node)
        self.definitions["gather"] = self._gathering
        self._write("call void @scatter.lanes({F} {1}, <{W} x ptr> {r}.at, {B} %live)", node)

    def _pick(self, node: Node) -> None:
        name, (index, *options) = self.name(node), node.operands
        if any(type(option) is Node for option in options):
            self.allocations.append(f"{name}.table = alloca {self.vector(node.type)}, i64 {len(options)}")
            for position, option in enumerate(options):
                self.lines.append(f"{name}.{position} = getelementptr {self.types['I']}, ptr {name}.table, i64 {position}")
                self.lines.append(f"store {self.typed(option)}, ptr {name}.{position}")
            lanes = ", ".join(f"i64 {lane}" for lane in range(self._width))
            address = f"[{self._width} x i64], ptr {name}.table, {self.typed(index)}, {self.types['I']} <{lanes}>"
        else:
            address = f"i64, ptr {self._constants(np.array(options, node.type).tobytes())}, {self.typed(index)}"
        self.lines.append(f"{name}.at = getelementptr {address}")
        self._gather(node)

    def _draw(self, node: Node) -> None:
        """The operands are the mask and the distribution's parameters."""
        array, stream, distribution = node.detail
        self.definitions["pcg64"], self.definitions[distribution] = draws.PCG64, self._draw_function(distribution)
        template = """{r}.lanes = and {B} {0}, %live
            {r}.streams = getelementptr i64, ptr {array}, i64 {column}
            {r} = call {T} @draw.{name}(ptr {r}.streams, {I} {array}.rows, {B} {r}.lanes{parameters})"""
        fields = {"array": self.array(array), "column": stream * draws.STREAM_SIZE, "name": distribution}
        parameters = "".join(f", {self.typed(value)}" for value in node.operands[1:])
        self._write(template, node, T=self.vector(node.type), parameters=parameters, **fields)

    def _draw_function(self, name: str) -> str:
        result, parameters = draws.SIGNATURES[name]
        further = draws.FURTHER_ARGUMENTS.get(name, "")

        def for_each(template: str) -> str:
            fields = ({"p": f"%p{i}", "E": ELEMENTS[kind], "T": self.vector(kind)} for i, kind in enumerate(parameters))
            return "".join(template.format(**each, **self.types) for each in fields)

        return _DRAW.format(
            name=name,
            result=ELEMENTS[result],
            c_types=for_each(", {E}") + "".join(f", {argument.split()[0]}" for argument in further.split(", ")[1:]),
            parameters=for_each(", {T} {p}"),
            spills=for_each("{p}.all = alloca {T}\nstore {T} {p}, ptr {p}.all\n"),
            loads=for_each("{p}.at = getelementptr {E}, ptr {p}.all, i{W} %lane\n{p}.one = load {E}, ptr {p}.at\n"),
            arguments=for_each(", {E} {p}.one") + further,
            **self.types,
        )
