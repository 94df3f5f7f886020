#include "framework.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

namespace fusechain::python {
namespace {

nb::object adapters() { return nb::module_::import_("fusechain._frameworks"); }

/// A string that is never released, since statics outlive the interpreter.
nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

std::string type_name(const dlpack::Type& type) {
  using enum dlpack::TypeCode;
  if (type.lanes != 1) return fmt::format("vectors of {}", type.lanes);
  switch (type.code) {
    case integer: return fmt::format("int{}", type.bits);
    case unsigned_integer: return fmt::format("uint{}", type.bits);
    case floating: return fmt::format("float{}", type.bits);
    case complex: return fmt::format("complex{}", type.bits);
    default: return fmt::format("a type of {} bits with the DLPack code {}", type.bits, static_cast<int>(type.code));
  }
}

TensorSpec spec_of(const dlpack::Tensor& tensor) {
  const auto* type = std::find(std::begin(dlpack::kTypes), std::end(dlpack::kTypes), tensor.type);
  if (type == std::end(dlpack::kTypes)) {
    throw InputError("expected float32, float16, bfloat16 or bool, got " + type_name(tensor.type));
  }
  const auto dtype = static_cast<DType>(type - std::begin(dlpack::kTypes));
  const auto rank = static_cast<std::size_t>(tensor.rank);
  const Dims shape(std::span(tensor.shape, rank));
  if (tensor.strides == nullptr) return {dtype, shape};

  // A reversed dimension with one element is not reversed.
  std::array<std::int64_t, Dims::kMaxRank> strides{};
  for (std::size_t dim = 0; dim < rank; ++dim) {
    strides[dim] = shape[dim] > 1 ? tensor.strides[dim] : std::abs(tensor.strides[dim]);
  }
  return {dtype, shape, Dims(std::span<const std::int64_t>(strides.data(), rank))};
}

Borrowed describe(const dlpack::Tensor& tensor, bool read_only = false, nb::object capsule = {}) {
  const void* data = static_cast<const char*>(tensor.data) + tensor.byte_offset;
  return {spec_of(tensor), data, tensor.device, read_only, std::move(capsule)};
}

/// The capsule is left unconsumed, so its own destructor releases the tensor.
Borrowed describe(nb::object capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::kLegacyCapsule) != 0) {
    const auto* legacy =
        static_cast<dlpack::LegacyTensor*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::kLegacyCapsule));
    return describe(legacy->tensor, false, std::move(capsule));
  }
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::kVersionedCapsule) == 0) {
    throw InputError(fmt::format("expected a DLPack capsule from __dlpack__, got {}", nb::inst_name(capsule).c_str()));
  }
  const auto* versioned =
      static_cast<dlpack::VersionedTensor*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::kVersionedCapsule));
  if (versioned->version.major != dlpack::kMajorVersion) {
    throw InputError(fmt::format("expected DLPack {}, got DLPack {}", dlpack::kMajorVersion, versioned->version.major));
  }
  return describe(versioned->tensor, (versioned->flags & dlpack::kReadOnly) != 0, std::move(capsule));
}

const dlpack::ExchangeApi* usable_exchange_api(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::kExchangeCapsule) == 0) return nullptr;
  const auto* api =
      static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::kExchangeCapsule));
  return api->version.major == dlpack::kMajorVersion && api->borrow != nullptr ? api : nullptr;
}

}  // namespace

Framework::Framework(nb::object adapter)
    : adapter_(std::move(adapter)),
      exchange_(usable_exchange_api(nb::getattr(adapter_, "exchange_api"))),
      is_torch_(nb::isinstance(adapter_, nb::getattr(adapters(), "Torch"))) {}

const Framework& Framework::adapted_by(const nb::object& adapter) {
  static auto* const frameworks = new std::map<PyObject*, Framework>;
  return frameworks->try_emplace(adapter.ptr(), Framework(adapter)).first->second;
}

const Framework* Framework::of(nb::handle object) {
  static auto* const by_type = new std::map<PyObject*, const Framework*>;
  const nb::handle type = object.type();
  if (const auto found = by_type->find(type.ptr()); found != by_type->end()) return found->second;

  const nb::object adapter = adapters().attr("framework_of")(type);
  const Framework* framework = adapter.is_none() ? nullptr : &adapted_by(adapter);
  // The reference keeps another type from taking the address.
  return (*by_type)[type.inc_ref().ptr()] = framework;
}

const Framework& Framework::generic() {
  // Not initialised in its declaration: that would hold a lock while Python may pass the GIL to another caller.
  static const Framework* instance = nullptr;
  if (instance == nullptr) instance = &adapted_by(nb::getattr(adapters(), "GENERIC"));
  return *instance;
}

Borrowed Framework::borrow(nb::handle tensor, std::string_view name, std::intptr_t stream) const {
  try {
    static const nb::handle kIsNegated = interned("is_neg");
    if (is_torch_ && tensor.attr(kIsNegated)().is(Py_True)) {
      throw InputError("DLPack cannot describe a lazily negated tensor; call resolve_neg() on it");
    }
    if (exchange_ == nullptr || stream != dlpack::kUnordered) return describe(adapter_.attr("export")(tensor, stream));
    dlpack::Tensor described;
    if (exchange_->borrow(tensor.ptr(), &described) != 0) throw nb::python_error();
    return describe(described);
  } catch (const InputError& error) {
    refuse(name, error.what());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    // PyTorch appends a C++ stack trace.
    const std::string reason = nb::str(error.value()).c_str();
    refuse(name, "its library could not export it: " + reason.substr(0, reason.find('\n')));
  }
}

void Framework::require_no_gradient(nb::handle tensor, std::string_view name) const {
  static const nb::handle kRequiresGrad = interned("requires_grad");
  static const nb::handle kIsGradEnabled = interned("is_grad_enabled");
  if (is_torch_ && nb::getattr(tensor, kRequiresGrad).is(Py_True) && adapter_.attr(kIsGradEnabled)().is(Py_True)) {
    refuse(name, "it requires a gradient, and fusechain computes none; call under torch.no_grad(), or detach it");
  }
}

void Framework::mark_written(nb::handle tensor) const {
  if (is_torch_) adapter_.attr("increment_version")(tensor);
}

Stream Framework::current_stream(int device) const {
  void* stream = nullptr;
  if (exchange_ == nullptr) {
    stream = PyLong_AsVoidPtr(adapter_.attr("current_stream")(device).ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  } else if (exchange_->current_stream(dlpack::kCuda, device, &stream) != 0) {
    throw nb::python_error();
  }
  return static_cast<CUstream_st*>(stream);
}

nb::object Framework::allocator(const TensorSpec& spec, int device) const {
  return adapter_.attr("allocator")(nb::cast(spec, nb::rv_policy::copy), device);
}

bool is_number(nb::handle object) {
  if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) return true;
  return Framework::of(object) == nullptr &&
         nb::isinstance(object, nb::getattr(nb::module_::import_("numbers"), "Real"));
}

const Framework& framework_of_argument(nb::handle object, std::string_view name) {
  if (const Framework* framework = Framework::of(object)) return *framework;
  refuse(name, fmt::format("expected a tensor with __dlpack__, got {}", nb::inst_name(object).c_str()));
}

void refuse(std::string_view name, std::string_view problem) {
  throw InputError(fmt::format("argument '{}': {}", name, problem));
}

std::string to_string(const dlpack::Device& device) {
  switch (device.type) {
    case dlpack::kCpu:
    case dlpack::kCudaHost: return "the CPU";
    case dlpack::kCuda:
    case dlpack::kCudaManaged: return fmt::format("GPU {}", device.id);
    default: return fmt::format("a device of the DLPack type {}", device.type);
  }
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list values;
  for (const std::int64_t value : dims) values.append(value);
  return nb::tuple(values);
}

}  // namespace fusechain::python
