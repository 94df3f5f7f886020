#include "ir/spec.hpp"

#include <array>

namespace fusechain::ir {

Size element_count(const Shape& shape) {
  Size count = 1;
  for (const Size& extent : shape) count *= extent;
  return count;
}

TensorSpec Spec::at(std::span<const std::int64_t> values) const {
  const auto evaluate = [&](const std::vector<Size>& sizes) {
    std::array<std::int64_t, Dims::kMaxRank> numbers{};
    for (std::size_t dim = 0; dim < sizes.size(); ++dim) numbers.at(dim) = sizes[dim].at(values);
    return Dims(std::span(numbers).first(sizes.size()));
  };
  return {dtype, evaluate(shape), evaluate(strides)};
}

Size Spec::reach() const {
  Size last = 0;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 0) return 0;
    last += (shape[dim] - 1) * strides[dim];
  }
  return last + 1;
}

}  // namespace fusechain::ir
