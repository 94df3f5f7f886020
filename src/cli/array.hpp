#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <string>

#include <fusechain/tensor_spec.hpp>

#include "ir/elements.hpp"

namespace fusechain::cli {

/// A tensor in host memory, byte for byte as the device holds it.
class Array {
 public:
  /// Filled with repetitions of `pattern`, or else with zeros. Uses every core, since tensors run to gigabytes.
  explicit Array(const TensorSpec& spec, std::span<const std::byte> pattern = {});

  [[nodiscard]] const TensorSpec& spec() const { return spec_; }
  [[nodiscard]] std::byte* data() { return bytes_.get(); }
  [[nodiscard]] const std::byte* data() const { return bytes_.get(); }

  /// The element at a position in row-major order of the shape.
  [[nodiscard]] ir::Element element(std::int64_t index) const;
  [[nodiscard]] double get(std::int64_t index) const { return ir::to_double(spec_.dtype(), element(index)); }
  /// These convert `value` to the dtype as a cast does.
  void set(std::int64_t index, double value);
  void set_integer(std::int64_t index, std::int64_t value);

 private:
  struct Free {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };

  [[nodiscard]] std::int64_t offset(std::int64_t index) const;

  TensorSpec spec_;
  bool contiguous_;
  std::unique_ptr<std::byte, Free> bytes_;
};

/// Tensors by name.
using Arrays = std::map<std::string, Array>;

/// How far from the first element lies the one at `index` in row-major order of the shape.
std::int64_t element_offset(const TensorSpec& spec, std::int64_t index);

}  // namespace fusechain::cli
