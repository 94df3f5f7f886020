#include "plan/preferences.hpp"

#include <algorithm>
#include <numeric>

#include "ir/layout.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {
namespace {

using Kind = ir::Constraint::Kind;

/// A statistic has threads and blocks for its whole capacity. Below this many elements, idle ones cost nothing.
constexpr std::int64_t kLeastBusyElements = 1 << 20;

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

void keep_groups_full(const ir::Node& operand, const ir::Reduce& reduce, std::vector<ir::Constraint>& found) {
  for (const int dim : reduce.dims) {
    const ir::Size::Term leading = operand.shape[dim].terms()[0];
    for (const ir::Variable& variable : leading.factors) {
      if (2 * variable.most > 3 * variable.least) found.push_back({Kind::narrower, variable.index});
    }
  }
}

}  // namespace

std::vector<ir::Constraint> preferred_constraints(const ir::Graph& graph) {
  const auto may_be_stored = [](const ir::Node& node) {
    return !is_view(node) && node.as<ir::Constant>() == nullptr && ir::any_varies(node.shape);
  };
  std::int64_t largest = 0;
  for (const ir::Node& node : graph.nodes()) largest = std::max(largest, may_be_stored(node) ? capacity_of(node) : 0);

  std::vector<ir::Constraint> found;
  for (ir::NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const ir::Node& node = graph[id];
    if (may_be_stored(node) && capacity_of(node) >= largest / 4) align_rows(graph, id, found);
    const auto* reduce = node.as<ir::Reduce>();
    if (reduce != nullptr && capacity_of(graph[node.operands[0]]) >= kLeastBusyElements)
      keep_groups_full(graph[node.operands[0]], *reduce, found);
  }
  return found;
}

}  // namespace fusechain::plan
