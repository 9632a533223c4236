"""Random draws in a kernel. Each row has PCG64 streams, and NumPy's own C functions draw from them.

So a `Generator` that is given a stream's state draws the very same numbers.
"""

import ctypes
import functools

import numpy as np

from sb3_pes.jit.graph import Untraceable

# The state and the increment in two halves each, whether a 32-bit half of a draw is left over, and that half.
STREAM_SIZE = 6

# The C function's name after "random_" → its result and its arguments.
_ON_FLOATS = {
    0: "standard_uniform standard_normal standard_exponential standard_cauchy",
    1: "standard_gamma chisquare pareto weibull power rayleigh standard_t exponential",
    2: "gamma beta f laplace gumbel logistic lognormal wald vonmises",
    3: "triangular",
}
SIGNATURES: dict[str, tuple[type, tuple[type, ...]]] = {
    **{name: (float, (float,) * count) for count, names in _ON_FLOATS.items() for name in names.split()},
    **dict.fromkeys(("poisson", "geometric", "zipf"), (int, (float,))),
    "negative_binomial": (int, (float, float)),
    "binomial": (int, (float, int)),
    "bounded_uint64": (int, (int, int)),
    "interval": (int, (int,)),
}
FURTHER_ARGUMENTS = {"binomial": ", ptr %scratch", "bounded_uint64": ", i64 0, i8 0"}

# The three functions of NumPy's `bitgen_t`.
PCG64 = """
define internal i64 @next_uint64(ptr %stream) alwaysinline nounwind {
%old = load i128, ptr %stream, align 8
%increment.at = getelementptr i64, ptr %stream, i64 2
%increment = load i128, ptr %increment.at, align 8
%product = mul i128 %old, 47026247687942121848144207491837523525
%new = add i128 %product, %increment
store i128 %new, ptr %stream, align 8
%high.wide = lshr i128 %new, 64
%high = trunc i128 %high.wide to i64
%low = trunc i128 %new to i64
%mixed = xor i64 %high, %low
%rotation = lshr i64 %high, 58
%result = call i64 @llvm.fshr(i64 %mixed, i64 %mixed, i64 %rotation)
ret i64 %result
}
define internal i32 @next_uint32(ptr %stream) nounwind {
%has.at = getelementptr i64, ptr %stream, i64 4
%spare.at = getelementptr i64, ptr %stream, i64 5
%has = load i64, ptr %has.at
%has.not = xor i64 %has, 1
store i64 %has.not, ptr %has.at
%has.bit = trunc i64 %has to i1
br i1 %has.bit, label %left_over, label %fresh
left_over:
%spare = load i64, ptr %spare.at
%second = trunc i64 %spare to i32
ret i32 %second
fresh:
%both = call i64 @next_uint64(ptr %stream)
%high = lshr i64 %both, 32
store i64 %high, ptr %spare.at
%first = trunc i64 %both to i32
ret i32 %first
}
define internal double @next_double(ptr %stream) nounwind {
%bits = call i64 @next_uint64(ptr %stream)
%top = lshr i64 %bits, 11
%whole = sitofp i64 %top to double
%result = fmul double %whole, 0x3CA0000000000000
ret double %result
}
"""


@functools.cache
def addresses() -> dict[str, int]:
    library = ctypes.CDLL(np.random._generator.__file__)
    try:
        return {f"random_{name}": ctypes.cast(library[f"random_{name}"], ctypes.c_void_p).value or 0 for name in SIGNATURES}
    except AttributeError as error:
        raise Untraceable("this build of NumPy doesn't export its random distributions") from error


def fresh_streams(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    streams = rng.bit_generator.random_raw((*shape, STREAM_SIZE)).view(np.int64)
    streams[..., 2] |= 1
    streams[..., 4:] = 0
    return streams


def stream_of(generator: np.random.Generator) -> np.ndarray:
    state = generator.bit_generator.state
    halves = (divmod(state["state"][name], 2**64)[::-1] for name in ("state", "inc"))
    return np.array([*next(halves), *next(halves), state["has_uint32"], state["uinteger"]], np.uint64).view(np.int64)


def set_stream(generator: np.random.Generator, stream: np.ndarray) -> None:
    words = stream.view(np.uint64).tolist()
    counters = {"state": words[0] + (words[1] << 64), "inc": words[2] + (words[3] << 64)}
    generator.bit_generator.state = {"bit_generator": "PCG64", "state": counters, "has_uint32": words[4], "uinteger": words[5]}
