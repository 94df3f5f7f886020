#include "ir/sample.hpp"

#include <algorithm>
#include <limits>

#include "ir/demand.hpp"
#include "ir/extents.hpp"

namespace fusechain::ir {
namespace {

constexpr std::int64_t kLargestWhole = std::int64_t{1} << 22;
constexpr std::int64_t kLongestLine = 8192;
constexpr int kMostSeeds = 32;

/// The last position, where ragged edges meet; the first; then scattered ones.
std::int64_t seed_position(int index, std::int64_t count) {
  if (index < 2) return index == 0 ? count - 1 : 0;
  const std::uint64_t hash = static_cast<std::uint64_t>(index) * 0x9E3779B97F4A7C15;
  return static_cast<std::int64_t>((hash ^ (hash >> 29)) % static_cast<std::uint64_t>(count));
}

Line line_through(std::int64_t position, std::int64_t extent, std::int64_t stride) {
  const std::int64_t count = std::min(extent, kLongestLine);
  const std::int64_t coordinate = position / stride % extent;
  const std::int64_t first = std::clamp<std::int64_t>(coordinate - count / 2, 0, extent - count);
  return {position - (coordinate - first) * stride, stride, count};
}

}  // namespace

std::vector<std::int64_t> choose_sample(const Graph& graph, NodeId result, double work) {
  const Shape& shape = graph[result].shape;
  const std::int64_t count = element_count(shape);
  if (count == 0) return {};
  std::vector<std::vector<std::int64_t>> input_strides;
  for (const GraphInput& input : graph.inputs) input_strides.push_back(numbers_of(input.spec.strides));
  Tracer tracer(graph, std::move(input_strides));
  const auto cost = [&](const Line& line, double limit) {
    return find_demand(graph, tracer, {{result, line}}, limit).work;
  };

  std::vector<std::int64_t> positions;
  const auto take = [&](const Line& line) {
    for (std::int64_t i = 0; i < line.count; ++i) positions.push_back(line.start + i * line.step);
  };
  if (count == 1 || (count <= kLargestWhole && cost({0, 1, count}, work) <= work)) {
    take({0, 1, count});
    return positions;
  }

  const std::vector<std::int64_t> strides = numbers_of(row_major_strides(shape));
  double spent = 0;
  for (int index = 0; index < kMostSeeds && (index == 0 || spent + spent / index <= work); ++index) {
    const Line seed = {seed_position(index, count), 1, 1};
    const double alone = cost(seed, std::numeric_limits<double>::infinity());
    take(seed);
    spent += alone;
    const double limit = std::max(2 * alone, work / kMostSeeds);
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      const Line line = line_through(seed.start, shape[dim], strides[dim]);
      if (const double together = cost(line, limit); together <= limit) {
        take(line);
        spent += together - alone;
      }
    }
  }
  std::sort(positions.begin(), positions.end());
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  return positions;
}

}  // namespace fusechain::ir
