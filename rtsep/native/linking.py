"""Generate machine code once per entry point.

Numba optimises each function together with everything that it calls and generates machine code for the result, so a
kernel's cost is paid again by each caller above it. These libraries keep kernels as LLVM IR until an entry point links
them.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary


class _KernelLibrary(JITCodeLibrary):
    """One kernel's unoptimised IR, without its callees."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)  # a kernel uses no Python object

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _EntryLibrary(JITCodeLibrary):
    """An entry point with private copies of all the kernels that it reaches."""

    def finalize(self) -> None:
        self._codegen._check_llvm_bugs()
        module = self._final_module
        exported_names = {function.name for function in module.functions if not function.is_declaration}
        for library in _list_callers_first(self):
            module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.name not in exported_names:
                function.linkage = binding.Linkage.internal
        manager, builder = self._codegen._module_pass_manager()
        manager.run(module, builder)
        self._finalize_final_module()


def _list_callers_first(root: Any) -> list[Any]:
    """The libraries that `root` reaches. The linker drops an inline function that nothing calls yet."""
    visited: dict[Any, None] = {}

    def visit(library: Any) -> None:
        if library not in visited:
            if library is root or isinstance(library, _KernelLibrary):
                for callee in library._linking_libraries:
                    visit(callee)
            visited[library] = None

    visit(root)
    return list(visited)[-2::-1]


class KernelCompiler(compiler.Compiler):
    library_class: type[Any] = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        self.state.library = self.library_class(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class EntryCompiler(KernelCompiler):
    library_class = _EntryLibrary
