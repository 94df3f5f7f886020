// The parts of the module fusechain._core. Their documentation is in fusechain/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>

namespace fusechain::python {

void bind_errors();
void bind_exit();
void bind_program(nanobind::module_& module);
void bind_passes(nanobind::module_& module);
void bind_function(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_tensor(nanobind::module_& module);
void bind_evaluate(nanobind::module_& module);

}  // namespace fusechain::python
