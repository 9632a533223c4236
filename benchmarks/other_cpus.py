"""Kernels as they would be generated and compiled on another CPU."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import llvmlite.binding as llvm

from sb3_pes.jit import native


class Cpu(NamedTuple):
    triple: str
    name: str
    features: str


AVX512_CPU = Cpu("x86_64-unknown-linux-gnu", "znver4", "+avx512f")
AVX2_CPU = Cpu("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma")
ARM_CPU = Cpu("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")


@contextlib.contextmanager
def kernel_sources(cpu: Cpu) -> Iterator[list[str]]:
    """Kernels made meanwhile have that CPU's width. They still run here."""
    with mock.patch.object(native, "_host", return_value=cpu[1:]):
        width = native.vector_width()
    sources, load = [], native.load
    with mock.patch.multiple(native, vector_width=lambda: width, load=lambda source: sources.append(source) or load(source)):
        yield sources


def compile_for(cpu: Cpu, source: str) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with (
        mock.patch.object(native, "_host", return_value=cpu[1:]),
        mock.patch.object(llvm, "get_process_triple", lambda: cpu.triple),
    ):
        return native._compile(source)
