#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace fusechain::runtime {

/// A local array of default-initialised elements that allocates only if it is longer than `Capacity`.
template <class T, std::size_t Capacity = 32>
class InlineArray {
 public:
  explicit InlineArray(std::size_t size)
      : heap_(size > Capacity ? size : 0), items_(size > Capacity ? heap_.data() : inline_.data(), size) {}
  InlineArray(const InlineArray&) = delete;
  InlineArray& operator=(const InlineArray&) = delete;

  T& operator[](std::size_t index) { return items_[index]; }
  std::span<T> span() { return items_; }

 private:
  std::array<T, Capacity> inline_;
  std::vector<T> heap_;
  std::span<T> items_;
};

}  // namespace fusechain::runtime
