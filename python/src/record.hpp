#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <nanobind/nanobind.h>

namespace fusechain::python {

/// Binds a plain struct as a class with read-only fields, which pickles and copies.
template <class T>
class Record {
 public:
  Record(nanobind::module_& module, const char* name) : class_(module, name) {
    class_.def("__getstate__", [fields = fields_](nanobind::pointer_and_handle<T> self) {
      nanobind::dict state;
      for (const Field& field : *fields) state[field.name] = self.h.attr(field.name);
      return state;
    });
    class_.def("__setstate__", [fields = fields_](T& self, const nanobind::dict& state) {
      T value{};
      for (const Field& field : *fields) {
        if (state.contains(field.name)) field.set(value, state[field.name]);
      }
      new (&self) T(std::move(value));
    });
  }

  template <class Member, class Base>
  Record& field(const char* name, Member Base::*member) {
    class_.def_ro(name, member);
    fields_->push_back(
        {name, [member](T& self, nanobind::handle value) { self.*member = nanobind::cast<Member>(value); }});
    return *this;
  }

  /// For adding methods.
  nanobind::class_<T>& type() { return class_; }

 private:
  struct Field {
    const char* name;
    std::function<void(T&, nanobind::handle)> set;
  };

  nanobind::class_<T> class_;
  std::shared_ptr<std::vector<Field>> fields_ = std::make_shared<std::vector<Field>>();
};

}  // namespace fusechain::python
