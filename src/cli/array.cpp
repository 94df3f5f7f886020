#include "cli/array.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include <fusechain/error.hpp>

namespace fusechain::cli {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

std::byte* allocate(const TensorSpec& spec) {
  // Page faults are most of the time that filling takes, and huge pages have far fewer.
  const std::size_t alignment = spec.bytes() < kHugePage ? alignof(std::max_align_t) : kHugePage;
  const std::size_t size = (spec.bytes() / alignment + 1) * alignment;
  void* bytes = std::aligned_alloc(alignment, size);
  if (bytes == nullptr) {
    throw Error(fmt::format("out of host memory: a tensor of {} needs {} bytes", to_string(spec), spec.bytes()));
  }
  if (alignment == kHugePage) madvise(bytes, size, MADV_HUGEPAGE);
  return static_cast<std::byte*>(bytes);
}

void fill(std::span<std::byte> bytes, std::span<const std::byte> pattern) {
  const std::size_t piece = pattern.empty() ? kHugePage : pattern.size();
  const std::size_t pieces = (bytes.size() + piece - 1) / piece;
  const std::size_t workers = std::min<std::size_t>(pieces, std::max(std::thread::hardware_concurrency(), 1U));
  const auto work = [&](std::size_t worker) {
    for (std::size_t i = pieces * worker / workers; i < pieces * (worker + 1) / workers; ++i) {
      const std::size_t size = std::min(piece, bytes.size() - i * piece);
      if (pattern.empty()) {
        std::memset(&bytes[i * piece], 0, size);
      } else {
        std::memcpy(&bytes[i * piece], pattern.data(), size);
      }
    }
  };
  std::vector<std::jthread> threads;
  for (std::size_t worker = 0; worker < workers; ++worker) threads.emplace_back(work, worker);
}

}  // namespace

Array::Array(const TensorSpec& spec, std::span<const std::byte> pattern)
    : spec_(spec), contiguous_(spec.is(contiguous)), bytes_(allocate(spec)) {
  fill({data(), spec.bytes()}, pattern);
}

ir::Element Array::element(std::int64_t index) const {
  ir::Element found;
  ir::load_elements(spec_.dtype(), data(), offset(index), 1, 1, &found);
  return found;
}

void Array::set_integer(std::int64_t index, std::int64_t value) {
  if (!is_integer(spec_.dtype())) return set(index, static_cast<double>(value));
  ir::store_element(spec_.dtype(), data(), offset(index), ir::Element(value));
}

void Array::set(std::int64_t index, double value) { ir::store_element(spec_.dtype(), data(), offset(index), value); }

std::int64_t Array::offset(std::int64_t index) const { return contiguous_ ? index : element_offset(spec_, index); }

std::int64_t element_offset(const TensorSpec& spec, std::int64_t index) {
  std::int64_t offset = 0;
  for (std::size_t dim = spec.rank(); dim-- > 0;) {
    offset += index % spec.shape()[dim] * spec.strides()[dim];
    index /= spec.shape()[dim];
  }
  return offset;
}

}  // namespace fusechain::cli
