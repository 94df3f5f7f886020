// The anchor of an attention kernel: its operands in memory, and the formulas of its scores.
#include <algorithm>
#include <functional>

#include "plan/fuse/kernel_builder.hpp"
#include "plan/kernel/scores.hpp"

namespace fusechain::plan {
namespace {

Index with(Index heads, const Affine& row, const Affine& column) {
  heads.insert(heads.end(), {row, column});
  return heads;
}

MatmulMode more_exact(MatmulMode a, MatmulMode b) { return a == MatmulMode::tf32 || b == MatmulMode::fma ? b : a; }

/// Heads that share their keys and values become further rows of one tile, so that those are read once.
void pack_heads(const Axes& axes, Attention& attention) {
  const AxisSet apart = attention.keys.varies() | attention.values.varies() | ~attention.queries.varies();
  const auto shared = std::ranges::find_if(attention.head_axes, [&](int axis) { return !has(apart, axis); });
  if (shared == attention.head_axes.end()) return;
  const Size rows = extent_over(axes, set_of(attention.row_axes) | only(*shared));
  if (rows.varies() || rows > kMostPackedRows) return;
  attention.row_axes.push_back(*shared);
  attention.head_axes.erase(shared);
}

}  // namespace

Access KernelBuilder::matrices(ir::NodeId node, const Index& index) const {
  const Access access = factor(node, index).access;
  const std::vector<Span> elements = spans(access.offset, index.back().axes_by_stride(), axes_);
  if (!access.bounds.empty() || elements.size() != 1 || elements[0].stride != 1 ||
      spans(access.offset, index.end()[-2].axes_by_stride(), axes_).size() > 1)
    throw Refusal{"attention reads each query, key and value as adjacent elements", {{node, Reader::product}}};
  return access;
}

// What the formula reads comes first, so that only that can be too long and be stored: the formula itself cannot.
ValueId KernelBuilder::formula(ir::NodeId node, const Index& index) {
  std::map<ir::NodeId, bool> is_inner;
  const std::function<bool(ir::NodeId, int)> holds = [&](ir::NodeId id, int depth) {
    if (graph_[id].as<ir::Map>() == nullptr || depth > kMostTileInstructions)
      return graph_[id].as<ir::Held>() != nullptr;
    const auto [entry, is_new] = is_inner.try_emplace(id, false);
    for (std::size_t i = 0; is_new && i < graph_[id].operands.size(); ++i)
      entry->second |= holds(graph_[id].operands[i], depth + 1);
    return entry->second;
  };
  holds(node, 0);
  for (const auto& [id, inner] : is_inner) {
    if (!inner) continue;
    for (const ir::NodeId operand : graph_[id].operands) value(operand, index, 1);
  }
  return value(node, index);
}

Index KernelBuilder::attend(ir::NodeId node, const Index& index, MatmulMode default_mode) {
  const std::vector<ir::NodeId>& operands = graph_[node].operands;
  const auto& modes = graph_[node].as<ir::Attend>()->modes;
  const auto inner = index.end() - 4;
  const Index heads(index.begin() + 1, inner);
  const Affine &row = inner[0], &column = inner[1], &key = inner[2], &depth = inner[3];
  const Access queries = matrices(operands[0], with(heads, row, depth));
  const Access keys = matrices(operands[1], with(heads, key, depth));
  const Access values = matrices(operands[2], with(heads, key, column));
  const Access partners = operands.size() > 5 ? matrices(operands[5], with(heads, row, column)) : queries;
  Attention attention = {.queries = queries,
                         .keys = keys,
                         .values = values,
                         .partners = partners,
                         .head_axes = index[0].axes_by_stride(),
                         .row_axes = row.axes_by_stride(),
                         .key_axes = key.axes_by_stride(),
                         .depth_axes = depth.axes_by_stride(),
                         .column_axes = column.axes_by_stride(),
                         .parts = static_cast<int>(graph_[node].shape[0].at_capacity()),
                         .mode = more_exact(modes[0].value_or(default_mode), modes[1].value_or(default_mode)),
                         .kind = graph_[node].as<ir::Attend>()->kind};
  for (std::size_t dim = heads.size(); dim-- > 0;)
    std::ranges::copy(heads[dim].axes_by_stride(), std::back_inserter(attention.head_axes));
  if (attention.has_softmax()) pack_heads(axes_, attention);

  const Index score = with(heads, row, key);
  KernelBuilder scores(ledger_, kernel_over(kernel_, varies(score)).axes);
  scores.builds_formula_ = true;
  const ValueId logit = scores.formula(operands[3], score);
  const ValueId weight = scores.formula(operands[4], score);
  attention.scores = analyse_scores(std::move(scores.kernel_), logit, weight, attention);
  kernel_.attention = std::move(attention);

  const Index result(index.begin(), index.end() - 2);
  anchors_[node] = {result, intern(Accumulator{})};
  return result;
}

Index KernelBuilder::attended_statistic(ir::NodeId node, const Index& weighted_index) {
  const ir::Attend::Part part = graph_[node].as<ir::Attend>()->part;
  const bool is_whole = part == ir::Attend::Part::weighted_keys;
  Index index = weighted_index;
  if (!is_whole) index.back() = Affine();
  anchors_[node] = {index, intern(is_whole ? Accumulator{.sibling = 1} : Accumulator{part})};
  return index;
}

}  // namespace fusechain::plan
