#include <optional>
#include <utility>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <fusechain/environment.hpp>
#include <fusechain/runtime.hpp>

#include "bindings.hpp"
#include "errors.hpp"
#include "function.hpp"

namespace fusechain::python {
namespace {

void construct_runtime(Runtime* runtime, std::string_view matmul, std::string schedule,
                       const std::optional<std::string>& arch, const std::optional<std::filesystem::path>& cache_dir,
                       bool never_compile) {
  new (runtime) Runtime({.target = arch ? std::optional(Target::named(*arch)) : std::nullopt,
                         .matmul = parse_matmul_mode(matmul),
                         .schedule = std::move(schedule),
                         .cache_dir = cache_dir.value_or(""),
                         .never_compile = never_compile,
                         .on_warning = defer_warning});
}

void bind_cache(nb::module_& module) {
  nb::class_<CacheCounters>(module, "CacheCounters")
      .def_ro("memory_hits", &CacheCounters::memory_hits)
      .def_ro("disk_hits", &CacheCounters::disk_hits)
      .def_ro("misses", &CacheCounters::misses)
      .def_ro("compiled", &CacheCounters::compiled)
      .def_ro("compile_seconds", &CacheCounters::compile_seconds);
}

void bind_environment(nb::module_& module) {
  nb::class_<Environment>(module, "Environment")
      .def_ro("nvrtc_version", &Environment::nvrtc_version)
      .def_ro("nvrtc_path", &Environment::nvrtc_path)
      .def_ro("nvrtc_problem", &Environment::nvrtc_problem)
      .def_ro("driver_version", &Environment::driver_version)
      .def_ro("driver_problem", &Environment::driver_problem)
      .def_prop_ro("devices", [](const Environment& found) {
        std::vector<std::string> names;
        for (const DeviceInfo& device : found.devices) names.push_back(device.name);
        return names;
      });
  module.def("environment", environment);
  module.def("gpu_available", gpu_available);
  module.def(
      "add_nvrtc_search_path", [](const std::filesystem::path& folder) { add_nvrtc_search_path(folder.native()); },
      nb::arg("folder"));
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_cache(module);
  bind_environment(module);
  nb::class_<Runtime>(module, "Runtime")
      .def("__init__", construct_runtime, nb::kw_only(), nb::arg("matmul") = "split", nb::arg("schedule") = "",
           nb::arg("arch") = nb::none(), nb::arg("cache_dir") = nb::none(), nb::arg("never_compile") = false)
      .def(
          "jit", [](const Runtime& runtime, std::string text) { return JitFunction(runtime, std::move(text)); },
          nb::arg("text"))
      .def("counters", &Runtime::counters)
      .def("clear_cache", &Runtime::clear_cache);
}

}  // namespace fusechain::python
