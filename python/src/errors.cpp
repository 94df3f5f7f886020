#include "errors.hpp"

#include <string>
#include <utility>
#include <vector>

#include <fusechain/error.hpp>

#include "bindings.hpp"
#include "gil.hpp"

namespace fusechain::python {
namespace {

namespace nb = nanobind;

thread_local std::vector<std::string> deferred_warnings;

/// A message may quote a name or a path that is not UTF-8.
nb::object decode(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

template <class... Text>
void set_error(const char* class_name, const Text&... texts) {
  const Visit visit;
  const nb::object type = nb::module_::import_("fusechain._errors").attr(class_name);
  PyErr_SetObject(type.ptr(), type(decode(texts)...).ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const InputError& error) {
    set_error("InputError", error.what());
  } catch (const UnsupportedError& error) {
    set_error("UnsupportedError", error.what());
  } catch (const DeviceError& error) {
    set_error("DeviceError", error.what());
  } catch (const CompileError& error) {
    set_error("CompileError", error.what(), error.log(), error.source());
  } catch (const Error& error) {
    set_error("Error", error.what());
  }
}

}  // namespace

void defer_warning(std::string_view text) { deferred_warnings.emplace_back(text); }

void issue_warnings() {
  for (const std::string& text : std::exchange(deferred_warnings, {})) {
    if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "fusechain: %s", text.c_str()) != 0) throw nb::python_error();
  }
}

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace fusechain::python
