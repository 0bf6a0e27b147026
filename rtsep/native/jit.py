"""How rtsep's kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.ccallback import CFunc

from rtsep.native.cache import ChecksummedFunctionCache
from rtsep.native.linking import EntryCompiler, KernelCompiler

# Without Numba's runtime, code that would allocate does not compile.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_rewrites": True}

# Numba's cache notices edits to a function's own file only, not to what it calls. Naming the cache files after all
# the sources keeps an upgrade from running old code.
_SOURCES = (
    "constants.py",
    "engine.py",
    "native/*.py",
    "dsp/*.py",
    "nn/*.py",
    "inference/*.py",
    "refiner/*.py",
    "speaker/dimensions.py",
    "speaker/encoder.py",
    "speaker/supervector.py",
    "speaker/weights.py",
    "tracker/discriminant.py",
    "tracker/frames.py",
    "tracker/segments.py",
    "gate/*.py",
    "live/audio/callbacks.py",
    "live/audio/echo.py",
    "live/audio/playout.py",
)
_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for pattern in _SOURCES for path in sorted(Path(__file__).parents[1].glob(pattern)))
).hexdigest()


def kernel[Function: Callable[..., Any]](function: Function, forceinline: bool = False) -> Function:
    """Compile a function that only other kernels call."""
    compiled = numba.njit(
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        forceinline=forceinline,
        pipeline_class=KernelCompiler,
        **_OPTIONS,
    )(function)
    # Numba would compile it anew for each constant that it is called with.
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda argument_types, keyword_types: resolve(
        tuple(map(numba.types.unliteral, argument_types)), keyword_types
    )
    return compiled


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """As `kernel`, for a few vector operations that must stay in their caller's registers."""
    return kernel(function, forceinline=True)


def entry[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return _enable_cache(
        numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=EntryCompiler, **_OPTIONS)(
            _add_source_digest(function)
        ),
        function,
    )


def c_function(function: Callable[..., Any], result: Any, *arguments: Any) -> Any:
    """Compile a function that C calls, now. It is cached on disk; `.address` is the function pointer."""
    compiled = _enable_cache(
        CFunc(
            _add_source_digest(function),
            (arguments, result),
            locals={},
            options=dict(_OPTIONS),
            pipeline_class=EntryCompiler,
        ),
        function,
    )
    compiled.compile()
    return compiled


def announce_compiling(notify: Callable[[str], object]) -> None:
    """Call `notify` once if anything has to be compiled rather than loaded from the cache."""

    class Listener(event.Listener):
        has_notified = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_notified:
                self.has_notified = True
                notify("Compiling rtsep for this processor. This happens once and takes half a minute.")

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", Listener())


def is_cached(function: Any) -> bool:
    """Whether an `entry` has been compiled before, without loading it. With no cache directory, it counts as such."""
    return not isinstance(function._cache, ChecksummedFunctionCache) or function._cache.has_index()


def _add_source_digest[Function: Callable[..., Any]](function: Function) -> Function:
    function.__qualname__ = f"{function.__name__}_{_DIGEST[:12]}"
    return function


def _enable_cache(compiled: Any, function: Callable[..., Any]) -> Any:
    with suppress(RuntimeError):  # no writable directory anywhere: compile on every start
        compiled._cache = ChecksummedFunctionCache(function)
    return compiled
