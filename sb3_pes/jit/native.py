"""LLVM IR in, a callable address out, through a disk cache."""

import contextlib
import functools
import hashlib
import os
import sys
import threading
from pathlib import Path

import llvmlite.binding as llvm
from platformdirs import user_cache_path

from sb3_pes.errors import BackendError
from sb3_pes.files import replacing
from sb3_pes.jit import draws

_DIGEST_SIZE = hashlib.sha256().digest_size
# These take about two seconds.
_LINES_WORTH_A_NOTICE = 8000
_llvm_lock = threading.Lock()


def cache_folder() -> Path:
    return Path(os.environ.get("SB3_PES_CACHE") or user_cache_path("sb3_pes"))


def _host() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def vector_width() -> int:
    """How many rows a kernel takes at a time. On ARM that is two registers' worth, which hides their latency."""
    return 8 if "+avx512f" in _host()[1].split(",") else 4


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = _host()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(cpu, features, opt=2, jit=True)


def _compile(source: str) -> bytes:
    machine = _machine()
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The graph is simplified already, and LLVM's own simplifier can take minutes on long chains of logic.
    passes = llvm.create_new_module_pass_manager()
    for name in ("always_inliner", "simplify_cfg", "sinking"):
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
    return machine.emit_object(module)


def _object_code(source: str) -> bytes:
    key = hashlib.sha256(repr((source, _host(), llvm.get_process_triple(), llvm.llvm_version_info)).encode())
    path = cache_folder() / f"{key.hexdigest()}.bin"
    # The cache only saves time: an entry that can't be read, verified or written is compiled again.
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(key.digest() + entry[_DIGEST_SIZE:]).digest() == entry[:_DIGEST_SIZE]:
            return entry[_DIGEST_SIZE:]
    if (n_lines := source.count("\n")) > _LINES_WORTH_A_NOTICE:
        print(f"sb3_pes: compiling {n_lines:,} lines for this env. The result is cached.", file=sys.stderr, flush=True)
    try:
        compiled = _compile(source)
    except RuntimeError as error:
        raise BackendError(f"LLVM failed: {error}") from error
    with contextlib.suppress(OSError), replacing(path) as file:
        file.write(hashlib.sha256(key.digest() + compiled).digest() + compiled)
    return compiled


def check_executable_memory() -> None:
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise BackendError("this system doesn't allow executable memory") from error


@functools.lru_cache(maxsize=32)
def load(source: str) -> llvm.ExecutionEngine:
    """The compiled module. Its functions live as long as the returned engine does."""
    check_executable_memory()
    with _llvm_lock:
        for name, address in draws.addresses().items() if "@random_" in source else ():
            llvm.add_symbol(name, address)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(source)))
        engine.finalize_object()
    return engine
