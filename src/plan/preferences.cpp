#include "plan/preferences.hpp"

#include <algorithm>
#include <numeric>

#include "ir/layout.hpp"
#include "plan/kernel/affine.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {
namespace {

using Kind = ir::Constraint::Kind;

/// A statistic has threads and blocks for its whole capacity. Below this many elements, idle ones cost nothing.
constexpr std::int64_t kLeastBusyElements = 1 << 20;
/// A tensor that is smaller than the largest by this factor is not worth a plan with wider accesses.
constexpr std::int64_t kNegligibleShare = 4;
/// The most of a range, over its least.
constexpr double kDoubling = 2;
constexpr double kHalfADoubling = 1.5;
constexpr std::int64_t kOneInstructionOfRows = 16;
/// Up to this many rows, a product only waits for its weight.
constexpr std::int64_t kFewRows = 64;
/// Between these, a product is a few waves of tiles, and no tile suits a whole doubling: one loses up to 35% on an
/// H100.
constexpr std::int64_t kOneTileOfRows = 128;
constexpr std::int64_t kManyRows = 2048;
/// A smaller product takes little more than its launch.
constexpr std::int64_t kLeastBusyTerms = std::int64_t{1} << 31;

std::int64_t capacity_of(const ir::Node& node) { return ir::element_count(node.shape).at_capacity(); }

/// Vectors and tensor maps need rows that start at multiples of 16 bytes.
void align_rows(const ir::Graph& graph, ir::NodeId node, std::vector<ir::Constraint>& found) {
  const auto* input = graph[node].as<ir::Input>();
  const ir::Spec spec = input != nullptr ? graph.inputs[input->slot].spec : ir::natural_spec(graph, node);
  const std::int64_t unit = kVectorBytes / std::max(size_of(spec.dtype), 2);
  std::optional<ir::Size> pitch;
  for (std::size_t dim = 0; dim < spec.shape.size(); ++dim) {
    const ir::Size& stride = spec.strides[dim];
    if (spec.shape[dim] != 1 && stride.varies() && (!pitch || stride.at_capacity() < pitch->at_capacity()))
      pitch = stride;
  }
  if (!pitch || pitch->terms().size() > 1 || is_multiple(*pitch, unit)) return;
  found.push_back({Kind::alignment, pitch->terms()[0].factors[0].index, unit / std::gcd(unit, pitch->divisor())});
}

/// Narrows the variables of `size` whose most is more than `spread` times their least.
void limit_spread(const ir::Size& size, double spread, std::vector<ir::Constraint>& found) {
  const ir::Size::Term leading = size.terms()[0];
  for (const auto& [index, least, most] : leading.factors) {
    if (static_cast<double>(most) > spread * static_cast<double>(least)) found.push_back({Kind::narrower, index});
  }
}

struct WeightedProduct {
  ir::Size terms;
  std::int64_t weight = 0;  ///< its elements; none if both operands vary

  [[nodiscard]] std::int64_t rows() const { return weight > 0 ? terms.at_capacity() / weight : 0; }
};

WeightedProduct largest_product(const ir::Graph& graph) {
  WeightedProduct largest;
  for (const ir::Node& node : graph.nodes()) {
    if (node.as<ir::Contract>() == nullptr) continue;
    const ir::Size terms = ir::element_count(graph[node.operands[0]].shape);
    if (!terms.varies() || terms.at_capacity() <= largest.terms.at_capacity()) continue;
    largest = {terms};
    for (const ir::NodeId operand : node.operands) {
      const ir::Node& source = graph[graph.unexpanded(operand)];
      if (!ir::any_varies(source.shape)) largest.weight = capacity_of(source);
    }
  }
  return largest;
}

bool may_be_stored(const ir::Node& node) {
  return !is_view(node) && node.as<ir::Constant>() == nullptr && ir::any_varies(node.shape);
}

void halve_waves_of_tiles(const WeightedProduct& product, std::vector<ir::Constraint>& found) {
  if (product.rows() > kOneTileOfRows && product.rows() <= kManyRows && product.terms.at_capacity() >= kLeastBusyTerms)
    limit_spread(product.terms, kHalfADoubling, found);
}

void keep_to_doublings(const ir::Graph& graph, std::vector<ir::Constraint>& found) {
  for (const ir::GraphInput& input : graph.inputs) {
    for (const ir::Size& extent : input.spec.shape) limit_spread(extent, kDoubling, found);
  }
}

void halve_busy_statistic(const ir::Graph& graph, const ir::Node& node, std::vector<ir::Constraint>& found) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || capacity_of(graph[node.operands[0]]) < kLeastBusyElements) return;
  for (const int dim : reduce->dims) limit_spread(graph[node.operands[0]].shape[dim], kHalfADoubling, found);
}

}  // namespace

// Ranges end at powers of two, as tiles do. The two that span more than a doubling are for products of few rows.
std::pair<std::int64_t, std::int64_t> widest_range(std::int64_t value) {
  if (value > 2 && value <= kOneInstructionOfRows) return {3, kOneInstructionOfRows};
  if (value > 2 && value <= kFewRows) return {kOneInstructionOfRows + 1, kFewRows};
  const std::int64_t most = power_of_two_above(value);
  return {most / 2 + 1, most};
}

std::vector<ir::Constraint> preferred_constraints(const ir::Graph& graph) {
  std::int64_t largest = 0;
  for (const ir::Node& node : graph.nodes()) largest = std::max(largest, may_be_stored(node) ? capacity_of(node) : 0);
  const WeightedProduct product = largest_product(graph);
  const bool only_waits_for_weight = product.rows() <= kFewRows && product.weight >= largest;

  std::vector<ir::Constraint> found;
  halve_waves_of_tiles(product, found);
  if (!only_waits_for_weight) keep_to_doublings(graph, found);
  for (ir::NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    if (may_be_stored(graph[id]) && capacity_of(graph[id]) >= largest / kNegligibleShare) align_rows(graph, id, found);
    halve_busy_statistic(graph, graph[id], found);
  }
  return found;
}

}  // namespace fusechain::plan
