#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fusechain/dtype.hpp>

namespace fusechain {

/// The extents or strides of a tensor. Stored inline, so that describing a tensor never allocates.
class Dims {
 public:
  /// The most dimensions that a tensor may have.
  static constexpr std::size_t kMaxRank = 8;

  /// No dimensions, or the given values. More than kMaxRank are an InputError.
  Dims() = default;
  Dims(std::span<const std::int64_t> values);
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span(values)) {}

  /// Read-only access, as to a vector.
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t operator[](std::size_t dim) const { return values_[dim]; }
  [[nodiscard]] std::vector<std::int64_t> to_vector() const { return {begin(), end()}; }

  friend bool operator==(const Dims& a, const Dims& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

 private:
  std::array<std::int64_t, kMaxRank> values_{};
  std::size_t size_ = 0;
};

/// The dense layouts that have a short spelling. Channels-last makes dimension 1 the fastest.
enum class Layout : std::uint8_t { contiguous, channels_last };

/// Short spellings, as in `fc::channels_last`.
inline constexpr Layout contiguous = Layout::contiguous;
inline constexpr Layout channels_last = Layout::channels_last;

/// A tensor without its data. Strides count elements and are never negative. The constructors refuse negative
/// extents and sizes that overflow.
class TensorSpec {
 public:
  /// A single `f32`.
  TensorSpec() = default;
  /// A dense tensor.
  TensorSpec(DType dtype, const Dims& shape, Layout layout = contiguous);
  /// A strided tensor. A stride of zero broadcasts an input.
  TensorSpec(DType dtype, const Dims& shape, const Dims& strides);

  /// Reads `DTYPE[:AxBxC[:channels_last]]`. The shape may also be written `A,B,C` or `[A, B, C]`.
  static TensorSpec parse(std::string_view text);

  /// The element type.
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// The extent of each dimension.
  [[nodiscard]] const Dims& shape() const { return shape_; }
  /// The elements from one position of each dimension to the next.
  [[nodiscard]] const Dims& strides() const { return strides_; }
  /// The number of dimensions.
  [[nodiscard]] std::size_t rank() const { return shape_.size(); }
  /// The product of the extents.
  [[nodiscard]] std::int64_t elements() const;
  /// The size of the memory from the first element to the last, gaps included.
  [[nodiscard]] std::size_t bytes() const;
  /// Whether the strides are those of `layout`, ignoring dimensions of extent 1.
  [[nodiscard]] bool is(Layout layout) const;

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;

 private:
  DType dtype_ = f32;
  Dims shape_;
  Dims strides_;
};

/// The form that `TensorSpec::parse` reads, followed by the strides where they have no short spelling.
std::string to_string(const TensorSpec& spec);

}  // namespace fusechain
