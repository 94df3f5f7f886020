#pragma once

#include <mutex>

#include "plan/plan.hpp"
#include "runtime/driver.hpp"

namespace fusechain::runtime {

/// Encodes one tensor-map argument, again only when its buffer moves.
class TensorMapEncoder {
 public:
  TensorMapEncoder(plan::TensorMapArgument recipe, DType dtype);

  /// The map of the buffer that starts at `buffer`.
  cu::TensorMap encode(const Driver& driver, cu::Address buffer);

 private:
  cu::Result encode_tiled(const Driver& driver, cu::TensorMap& map, void* start) const;
  cu::Result encode_im2col(const Driver& driver, cu::TensorMap& map, void* start,
                           const plan::WindowStarts& windows) const;

  cu::TensorMap latest_{};
  cu::Address latest_buffer_ = 0;
  std::mutex mutex_;
  plan::TensorMapArgument recipe_;
  cu::Enum element_type_;
};

}  // namespace fusechain::runtime
