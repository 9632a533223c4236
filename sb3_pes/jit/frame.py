"""The function around a step: it claims rows for its lanes, steps them, and gives each up as it finishes."""

import itertools
from collections.abc import Iterator, Mapping

from sb3_pes.jit.graph import Graph, Node, Scalar, needed_for, walk
from sb3_pes.jit.render import Renderer

type Column = tuple[str, int]  # an array's name, and a place in each of its rows

EFFECTS = ("record", "draw")

# Each column has a vector in a block on the stack. Those that the step writes stay in registers until a row finishes.
_RUN = """
define void @run(ptr %table, ptr %ids, i64 %count, i64 %steps, ptr %next) nounwind {{
entry:
%rows.at = alloca {I}
store {I} zeroinitializer, ptr %rows.at
%steps.first = insertelement {I} poison, i64 %steps, i32 0
%steps.all = shufflevector {I} %steps.first, {I} poison, <{W} x i32> zeroinitializer
{entry}
br label %claim
claim:
%kept = phi {B} [zeroinitializer, %entry], [%staying, %store]
%kept.left = phi {I} [zeroinitializer, %entry], [%left.next, %store]
%claimed = call {B} @claim(ptr %ids, i64 %count, ptr %next, {B} %kept, ptr %rows.at)
%live = or {B} %kept, %claimed
%any_live = call i1 @llvm.vector.reduce.or({B} %live)
br i1 %any_live, label %load, label %exit
load:
%rows = load {I}, ptr %rows.at
%left.first = select {B} %claimed, {I} %steps.all, {I} %kept.left
{load}
br label %step
step:
%left = phi {I} [%left.first, %load], [%left.next, %check]
{phis}
{body}
br label %check
check:
%left.next = sub {I} %left, splat (i64 1)
%has_time = icmp sgt {I} %left.next, zeroinitializer
%willing = and {B} %has_time, {going}
%staying = and {B} %live, %willing
%finished = xor {B} %live, %staying
%any_finished = call i1 @llvm.vector.reduce.or({B} %finished)
br i1 %any_finished, label %store, label %step
store:
{store}
br label %claim
exit:
ret void
}}

; Gives the free lanes the next rows, while there are any.
define internal {B} @claim(ptr %ids, i64 %count, ptr %next, {B} %kept, ptr %rows) noinline nounwind {{
entry:
%kept.bits = bitcast {B} %kept to i{W}
%free = xor i{W} %kept.bits, -1
%wanted.narrow = call i{W} @llvm.ctpop(i{W} %free)
%wanted = zext i{W} %wanted.narrow to i64
%first = atomicrmw add ptr %next, i64 %wanted monotonic
br label %test
test:
%index = phi i64 [%first, %entry], [%index.next, %give]
%left = phi i{W} [%free, %entry], [%others, %give]
%has_lane = icmp ne i{W} %left, 0
%has_row = icmp slt i64 %index, %count
%has_both = and i1 %has_lane, %has_row
br i1 %has_both, label %give, label %exit
give:
%lane = call i{W} @llvm.cttz(i{W} %left, i1 true)
%below = sub i{W} %left, 1
%others = and i{W} %left, %below
%id.at = getelementptr i32, ptr %ids, i64 %index
%id = load i32, ptr %id.at
%row = sext i32 %id to i64
%row.at = getelementptr i64, ptr %rows, i{W} %lane
store i64 %row, ptr %row.at
%index.next = add i64 %index, 1
br label %test
exit:
%given = xor i{W} %free, %left
%mask = bitcast i{W} %given to {B}
ret {B} %mask
}}
"""

# Copies `n` neighbouring columns between the chosen lanes of a block and their rows.
_MOVE = """
define internal void @{name}(ptr %array, {I} %offsets, {B} %mask, i64 %n, ptr %block) noinline nounwind {{
entry:
%offsets.at = alloca {I}
store {I} %offsets, ptr %offsets.at
%all = bitcast {B} %mask to i{W}
br label %test
test:
%left = phi i{W} [%all, %entry], [%others, %copy]
%finished = icmp eq i{W} %left, 0
br i1 %finished, label %exit, label %start
start:
%lane = call i{W} @llvm.cttz(i{W} %left, i1 true)
%below = sub i{W} %left, 1
%others = and i{W} %left, %below
%offset.at = getelementptr i64, ptr %offsets.at, i{W} %lane
%offset = load i64, ptr %offset.at
%row = getelementptr i8, ptr %array, i64 %offset
br label %copy
copy:
%column = phi i64 [0, %start], [%column.next, %copy]
%in_row = getelementptr i64, ptr %row, i64 %column
%in_block = getelementptr [{W} x i64], ptr %block, i64 %column, i{W} %lane
%value = load i64, ptr {source}
store i64 %value, ptr {target}
%column.next = add i64 %column, 1
%more = icmp slt i64 %column.next, %n
br i1 %more, label %copy, label %test
exit:
ret void
}}
"""

_ARRAY = """{a}.entry = getelementptr [3 x i64], ptr %table, i64 {index}
{a}.fields = load <3 x i64>, ptr {a}.entry, align 8
{a}.address = extractelement <3 x i64> {a}.fields, i32 0
{a} = inttoptr i64 {a}.address to ptr
{a}.row_strides = shufflevector <3 x i64> {a}.fields, <3 x i64> poison, <{W} x i32> splat (i32 1)
{a}.strides = shufflevector <3 x i64> {a}.fields, <3 x i64> poison, <{W} x i32> splat (i32 2)"""


def _runs(columns: list[Column]) -> Iterator[tuple[Column, int]]:
    """The first column and the length of each run of neighbours."""
    for _, run in itertools.groupby(enumerate(columns), lambda entry: (entry[1][0], entry[1][1] - entry[0])):
        members = [column for _, column in run]
        yield members[0], len(members)


def source(graph: Graph, stores: Mapping[Column, Scalar], going: Scalar, width: int) -> tuple[str, list[str]]:
    """The module, and the arrays that its table must describe: an address and two strides each."""
    needed = needed_for([*stores.values(), going, *(node for node in walk(graph.nodes) if node.op in EFFECTS)])
    loads: dict[Column, Node] = {node.detail: node for node in graph.nodes if node.op == "load" and node in needed}
    renderer = Renderer(needed, width, "%step")
    renderer.print(graph.nodes)
    types, columns = renderer.types, sorted(loads.keys() | stores.keys())
    slots = {column: f"%slot{index}" for index, column in enumerate(columns)}

    def moves(function: str, mask: str, chosen: list[Column]) -> Iterator[str]:
        for (name, first), length in _runs(sorted(chosen)):
            array, slot = renderer.array(name), slots[name, first]
            yield f"{slot}.{function} = getelementptr i64, ptr {array}, i64 {first}"
            arguments = f"ptr {slot}.{function}, {types['I']} {array}.rows, {types['B']} {mask}, i64 {length}, ptr {slot}"
            yield f"call void @{function}({arguments})"

    load, phis = list(moves("gather", "%claimed", list(loads))), []
    for column, node in loads.items():
        name, kind = renderer.name(node), renderer.vector(node.type)
        if column in stores:
            load.append(f"{name}.first = load {kind}, ptr {slots[column]}")
            phis.append(f"{name} = phi {kind} [{name}.first, %load], [{renderer.name(stores[column])}, %check]")
        else:
            renderer.lines.insert(0, f"{name} = load {kind}, ptr {slots[column]}")
    store = [f"store {renderer.typed(value)}, ptr {slots[column]}" for column, value in stores.items()]
    store += moves("scatter", "%finished", list(stores))

    entry = [f"%block = alloca {types['I']}, i64 {len(columns)}", *renderer.allocations]
    entry.append(f"call void @llvm.memset(ptr %block, i8 0, i64 {8 * width * len(columns)}, i1 false)")
    entry += [f"{slot} = getelementptr {types['I']}, ptr %block, i64 {index}" for index, slot in enumerate(slots.values())]
    for name, size in sorted({node.detail[::2] for node in needed if node.op == "own_element"}):
        array = renderer.array(name)
        entry.append(f"{array}.lanes = alloca {types['I']}, i64 {size}")
        entry.append(f"call void @llvm.memset(ptr {array}.lanes, i8 0, i64 {8 * width * size}, i1 false)")
        arguments = f"ptr {array}, {types['I']} {array}.rows, {types['B']} %claimed, i64 {size}, ptr {array}.lanes"
        load.append(f"call void @gather({arguments})")
    entry += [_ARRAY.format(a=array, index=index, **types) for index, array in enumerate(renderer.arrays.values())]
    load[:0] = [f"{array}.rows = mul {types['I']} %rows, {array}.row_strides" for array in renderer.arrays.values()]
    sections = {"entry": entry, "load": load, "phis": phis, "body": renderer.lines, "store": store}
    functions = [
        _RUN.format(**{name: "\n".join(lines) for name, lines in sections.items()}, going=renderer.name(going), **types),
        _MOVE.format(name="gather", source="%in_row", target="%in_block", **types),
        _MOVE.format(name="scatter", source="%in_block", target="%in_row", **types),
    ]
    return "\n".join([*functions, *renderer.definitions.values()]), list(renderer.arrays)
