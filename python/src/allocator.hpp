#pragma once

#include "framework.hpp"

namespace fusechain::python {

/// Makes new tensors, and sooner if each is like the last. The GIL guards it.
class Allocator {
 public:
  nb::object allocate(const Framework& framework, int device, const TensorSpec& spec) {
    // Any call into Python may let another thread change `last_`, so this one keeps its own reference.
    const bool unchanged = last_.framework == &framework && last_.device == device && last_.spec == spec;
    const nb::object make = unchanged ? last_.make : framework.allocator(spec, device);
    if (!unchanged) last_ = {&framework, device, spec, make};
    return make();
  }

 private:
  struct Request {
    const Framework* framework = nullptr;
    int device = 0;
    TensorSpec spec;
    nb::object make;
  };

  Request last_;
};

}  // namespace fusechain::python
