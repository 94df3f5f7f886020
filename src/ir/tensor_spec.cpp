#include <fusechain/tensor_spec.hpp>

#include <charconv>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "ir/extents.hpp"

namespace fusechain {
namespace {

/// Allocates nothing, since a launch may describe its tensors anew on every call.
Dims dense_strides(const Dims& shape, Layout layout) {
  std::array<std::int64_t, Dims::kMaxRank> strides{};
  std::int64_t stride = 1;
  const auto place = [&](std::size_t dim) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(shape[dim], 1);
  };
  const bool channels_fastest = layout == channels_last && shape.size() > 1;
  if (channels_fastest) place(1);
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (dim != 1 || !channels_fastest) place(dim);
  }
  return std::span<const std::int64_t>(strides.data(), shape.size());
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(trimmed(text.substr(0, end)));
    text.remove_prefix(end + separator.size());
  }
  parts.push_back(trimmed(text));
  return parts;
}

std::int64_t parse_extent(std::string_view text) {
  std::int64_t extent = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), extent);
  if (error == std::errc::result_out_of_range) throw InputError(fmt::format("the extent {} overflows", text));
  if (error != std::errc() || end != text.data() + text.size()) {
    throw InputError(fmt::format("expected whole numbers joined by 'x' or by commas, such as 2x3, got '{}'", text));
  }
  return extent;
}

std::vector<std::int64_t> parse_shape(std::string_view text) {
  const bool is_list = (text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'));
  std::vector<std::string_view> extents = split(is_list ? text.substr(1, text.size() - 2) : text, ",");
  if (is_list && extents.back().empty()) extents.pop_back();  // as in (4,)
  for (const std::string_view extent : extents) {
    if (extents.size() > 1 && extent.size() == 3 && extent[0] == '0')
      throw InputError("commas separate extents, not thousands");
  }
  for (const char* times : {"x", "X", "×"}) {
    if (extents.size() == 1) extents = split(extents[0], times);
  }
  std::vector<std::int64_t> shape;
  for (const std::string_view extent : extents) shape.push_back(parse_extent(extent));
  return shape;
}

Layout parse_layout(std::string_view name) {
  if (name == "channels_last") return channels_last;
  if (name == "contiguous") return contiguous;
  throw InputError(fmt::format("unknown layout '{}': expected channels_last or contiguous", name));
}

}  // namespace

Dims::Dims(std::span<const std::int64_t> values) : size_(values.size()) {
  if (size_ > kMaxRank) {
    throw InputError(fmt::format("a tensor has at most {} dimensions, got {}", kMaxRank, size_));
  }
  std::copy(values.begin(), values.end(), values_.begin());
}

TensorSpec::TensorSpec(DType dtype, const Dims& shape, Layout layout) : dtype_(dtype), shape_(shape) {
  ir::check_extents(shape);
  strides_ = dense_strides(shape, layout);
}

TensorSpec::TensorSpec(DType dtype, const Dims& shape, const Dims& strides)
    : dtype_(dtype), shape_(shape), strides_(strides) {
  ir::check_extents(shape);
  const auto refuse = [&](std::string_view reason) {
    throw InputError(
        fmt::format("the strides {} of the shape {} {}", ir::format_list(strides), ir::format_list(shape), reason));
  };
  if (strides.size() != shape.size()) refuse("must be one for each dimension");
  std::int64_t last = 0;
  for (std::size_t dim = 0; dim < rank(); ++dim) {
    if (strides[dim] < 0) refuse("must not be negative");
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(strides[dim], std::max<std::int64_t>(shape[dim] - 1, 0), &reach) ||
        reach > ir::kMaxElements - last) {
      refuse("are too large: the offset of the last element overflows 2^60");
    }
    last += reach;
  }
}

TensorSpec TensorSpec::parse(std::string_view text) {
  try {
    const std::vector<std::string_view> parts = split(text, ":");
    if (parts.size() > 3) throw InputError("expected DTYPE[:AxBxC[:channels_last]]");
    const DType dtype = parse_dtype(parts[0]);
    const Dims shape = parts.size() > 1 ? parse_shape(parts[1]) : Dims();
    return {dtype, shape, parts.size() > 2 ? parse_layout(parts[2]) : contiguous};
  } catch (const InputError& error) {
    throw InputError(fmt::format("bad tensor spec '{}': {}", text, error.what()));
  }
}

std::int64_t TensorSpec::elements() const {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape_) count *= extent;
  return count;
}

std::size_t TensorSpec::bytes() const {
  if (elements() == 0) return 0;
  std::int64_t last = 0;
  for (std::size_t dim = 0; dim < rank(); ++dim) last += (shape_[dim] - 1) * strides_[dim];
  return static_cast<std::size_t>((last + 1) * size_of(dtype_));
}

bool TensorSpec::is(Layout layout) const {
  const Dims dense = dense_strides(shape_, layout);
  for (std::size_t dim = 0; dim < rank(); ++dim) {
    if (shape_[dim] != 1 && strides_[dim] != dense[dim]) return false;
  }
  return true;
}

std::string to_string(const TensorSpec& spec) {
  std::string text(to_string(spec.dtype()));
  for (std::size_t dim = 0; dim < spec.rank(); ++dim)
    text += fmt::format("{}{}", dim == 0 ? ':' : 'x', spec.shape()[dim]);
  if (spec.is(contiguous)) return text;
  if (spec.is(channels_last)) return text + ":channels_last";
  return text + " with strides " + ir::format_list(spec.strides());
}

}  // namespace fusechain
