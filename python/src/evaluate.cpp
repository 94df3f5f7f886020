// The float64 reference, on arrays in host memory.
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <utility>

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <fusechain/evaluate.hpp>

#include "bindings.hpp"
#include "framework.hpp"
#include "gil.hpp"
#include "parameters.hpp"

namespace fusechain::python {
namespace {

template <class T>
nb::object to_numpy(std::vector<T> values) {
  auto* owned = new std::vector<T>(std::move(values));
  const nb::capsule owner(owned, [](void* pointer) noexcept { delete static_cast<std::vector<T>*>(pointer); });
  return nb::cast(nb::ndarray<nb::numpy, T>(owned->data(), {owned->size()}, owner));
}

/// DLPack does not say how large a buffer is, but one that runs into unmapped pages would crash its reader.
bool is_mapped(const Borrowed& array) {
  if (array.spec.elements() == 0) return true;
  const auto start = reinterpret_cast<std::uintptr_t>(array.data);
  const std::uintptr_t into_page = start % static_cast<std::uintptr_t>(getpagesize());
  return msync(reinterpret_cast<void*>(start - into_page), into_page + array.spec.bytes(), MS_ASYNC) == 0 ||
         errno != ENOMEM;
}

/// A chain with its arguments, which it keeps alive.
struct HostCall {
  HostCall(std::string text, const nb::args& args, const nb::kwargs& kwargs) {
    const Parameters parameters(std::move(text));
    const std::vector<nb::handle> bound = parameters.bind(args, kwargs, false);
    chain = Chain::parse(parameters.text(), parameters.scalars(bound));
    for (std::size_t slot = 0; slot < bound.size(); ++slot) add(parameters.name(slot), bound[slot]);
    require_memory();
  }

  void add(const std::string& name, nb::handle object) {
    if (is_number(object)) {
      scalars[name] = static_cast<double>(nb::float_(object));
      return;
    }
    objects[name] = nb::borrow(object);
    const Borrowed& array = arrays[name] = framework_of_argument(object, name).borrow(object, name);
    if (!api::dlpack::is_host(array.device)) {
      refuse(name, "expected an array on the CPU, got one on " + api::dlpack::describe(array.device));
    }
  }

  /// A tensor's memory can be freed or moved while the tensor lives, so this comes before every read.
  void require_memory() const {
    for (const auto& [name, array] : arrays) {
      const nb::object& object = objects.at(name);
      framework_of_argument(object, name).require_memory(object, name, array);
      if (!is_mapped(array)) refuse(name, "its shape and strides reach past its memory");
    }
  }

  [[nodiscard]] Evaluator evaluator() const {
    std::map<std::string, HostView> views;
    for (const auto& [name, array] : arrays) views[name] = {array.spec, array.data};
    return {chain, views, scalars};
  }

  Chain chain;
  std::map<std::string, Borrowed> arrays;
  std::map<std::string, double> scalars;
  std::map<std::string, nb::object> objects;
};

nb::object to_python(HostTensor tensor) {
  const nb::object flat =
      is_integer(tensor.spec.dtype()) ? to_numpy(std::move(tensor.integers)) : to_numpy(std::move(tensor.values));
  const nb::object values = flat.attr("reshape")(to_tuple(tensor.spec.shape()));
  return nb::make_tuple(TensorSpec(tensor.spec), values);
}

/// The outputs and the updated inputs, each a dict of (spec, values) in the chain's order.
nb::tuple evaluate_whole(std::string text, const nb::args& args, const nb::kwargs& kwargs) {
  const HostCall call(std::move(text), args, kwargs);
  Evaluation evaluation = without_gil([&] { return call.evaluator().whole(); });

  const nb::dict outputs;
  const nb::dict updated;
  for (const std::string& name : call.chain.outputs())
    outputs[nb::cast(name)] = to_python(std::move(evaluation.outputs.at(name)));
  for (auto& [name, tensor] : evaluation.updated) updated[nb::cast(name)] = to_python(std::move(tensor));
  return nb::make_tuple(outputs, updated);
}

class HostEvaluator {
 public:
  HostEvaluator(std::string text, const nb::args& args, const nb::kwargs& kwargs)
      : call_(std::move(text), args, kwargs), evaluator_(call_.evaluator()) {}

  [[nodiscard]] std::vector<std::string> results() const { return evaluator_.results(); }
  [[nodiscard]] TensorSpec spec(std::string_view result) const { return evaluator_.spec(result); }

  [[nodiscard]] nb::object at(std::string_view result, const std::vector<std::int64_t>& indices) const {
    call_.require_memory();
    if (is_integer(spec(result).dtype()))
      return to_numpy(without_gil([&] { return evaluator_.integers_at(result, indices); }));
    return to_numpy(without_gil([&] { return evaluator_.at(result, indices); }));
  }

  [[nodiscard]] nb::tuple sample(std::string_view result, double work) const {
    call_.require_memory();
    Sample sample = without_gil([&] { return evaluator_.sample(result, work); });
    if (!is_integer(spec(result).dtype()))
      return nb::make_tuple(to_numpy(std::move(sample.indices)), to_numpy(std::move(sample.values)));
    std::vector<std::int64_t> integers = without_gil([&] { return evaluator_.integers_at(result, sample.indices); });
    return nb::make_tuple(to_numpy(std::move(sample.indices)), to_numpy(std::move(integers)));
  }

 private:
  HostCall call_;
  Evaluator evaluator_;
};

}  // namespace

void bind_evaluate(nb::module_& module) {
  module.def("evaluate", evaluate_whole, kVisit);
  nb::class_<HostEvaluator>(module, "Evaluator")
      .def(nb::init<std::string, const nb::args&, const nb::kwargs&>(), kVisit)
      .def_prop_ro("results", &HostEvaluator::results)
      .def("spec", &HostEvaluator::spec, nb::arg("result"))
      .def("at", &HostEvaluator::at, nb::arg("result"), nb::arg("indices"), kVisit)
      .def("sample", &HostEvaluator::sample, nb::arg("result"), nb::arg("work") = Evaluator::kSampleWork, kVisit);
}

}  // namespace fusechain::python
