#pragma once

#include <array>
#include <mutex>
#include <span>

#include "plan/plan.hpp"
#include "runtime/driver.hpp"

namespace fusechain::runtime {

/// Encodes one tensor-map argument, again only when its buffer moves or its extents change.
class TensorMapEncoder {
 public:
  TensorMapEncoder(plan::TensorMapArgument recipe, DType dtype);

  /// The map of the buffer that starts at `buffer`.
  cu::TensorMap encode(const Driver& driver, cu::Address buffer, std::span<const std::int64_t> variables);

 private:
  struct Geometry {
    cu::Address start = 0;
    std::array<std::uint64_t, 5> extents{};
    std::array<std::uint64_t, 5> byte_strides{};

    friend bool operator==(const Geometry&, const Geometry&) = default;
  };

  cu::Result encode_tiled(const Driver& driver, cu::TensorMap& map, const Geometry& geometry) const;
  cu::Result encode_im2col(const Driver& driver, cu::TensorMap& map, const Geometry& geometry,
                           const plan::WindowStarts& windows) const;

  cu::TensorMap latest_{};
  Geometry latest_geometry_;
  std::mutex mutex_;
  plan::TensorMapArgument recipe_;
  cu::Enum element_type_;
};

}  // namespace fusechain::runtime
