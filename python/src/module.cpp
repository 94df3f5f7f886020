#include "bindings.hpp"

NB_MODULE(_core, module) {
  namespace python = fusechain::python;
  // Runtimes and allocators are kept until exit on purpose.
  nanobind::set_leak_warnings(false);
  module.attr("version") = FUSECHAIN_VERSION;
  python::bind_errors();
  python::bind_exit();
  python::bind_program(module);
  python::bind_passes(module);
  python::bind_function(module);
  python::bind_runtime(module);
  python::bind_tensor(module);
  python::bind_evaluate(module);
}
