// A statistic must describe the very numbers that a later launch applies it to, or a maximum would equal none of them
// and a constant group would not come out as zero. So the 16-bit values that it summarises are either rounded before it
// sees them, if later launches read them from memory, or stay unrounded in those launches, as it does itself.
#include "plan/fuse/fusion.hpp"

#include <algorithm>

#include "ir/elements.hpp"
#include "ir/layout.hpp"

namespace fusechain::plan {
namespace {

class Storer {
 public:
  Storer(const Ledger& ledger, const Members& members, const Limits& limits, KernelBuilder& builder, Fusion& fusion)
      : ledger_(ledger), members_(members), limits_(limits), builder_(builder), fusion_(fusion) {}

  void run(std::optional<Prerequisite> wanted) {
    for (const auto& [node, index] : members_) {
      if (graph_[node].as<ir::Scatter>() != nullptr && !ledger_.is_finished(node)) continue;
      if (!limits_.split.contains(node)) write_sinks(node);
      if (is_exclusive(node) && !is_left_to_its_readers(node)) fusion_.finished.push_back(node);
    }
    if (wanted) hand_over_wanted(*wanted);
    for (const auto& [node, index] : members_) {
      if ((!wanted || wanted->node != node) && is_worth_keeping(node))
        hand_over(node, graph_[node].dtype, natural_strides(node));
    }
    const std::vector<ir::NodeId> unrounded = find_unrounded();
    const bool is_exact = !unrounded.empty() || follows_exact_statistic();
    for (const ir::NodeId node : fusion_.finished) {
      if (is_view(graph_[node])) continue;
      const bool widens =
          is_narrow(node) && is_statistic(node) && (is_exact ? has_later_stage(node) : is_applied_later(node));
      if (is_exact && is_statistic(node)) fusion_.exact_statistics.push_back(node);
      leaves_statistic_ |= widens || (graph_[node].dtype == f32 && is_statistic(node) && has_later_stage(node));
      if (!widens && !is_needed_later(node)) continue;
      if (widens) read_back_.erase(value_of(node));
      if (const std::optional<ir::NodeId> matrix = widens ? std::nullopt : read_as_matrix(node)) {
        hand_over(*matrix, graph_[node].dtype, ir::row_major_strides(graph_[*matrix].shape));
      } else {
        hand_over(node, widens ? f32 : graph_[node].dtype, natural_strides(node));
      }
    }
    if (!leaves_statistic_) return;
    fusion_.unrounded = unrounded;
    if (is_exact)
      fusion_.exact_statistics.insert(fusion_.exact_statistics.end(), limits_.split.begin(), limits_.split.end());
    for (const auto& [value, store] : read_back_) fusion_.read_back.push_back(store);
  }

 private:
  ValueId value_of(ir::NodeId member) { return builder_.value(member, members_.at(member)); }
  bool is_exclusive(ir::NodeId member) {
    return !limits_.split.contains(member) && builder_.is_exclusive(value_of(member));
  }
  bool is_statistic(ir::NodeId member) { return kernel_.values[value_of(member)].varies != kernel_.value_axes(); }
  [[nodiscard]] bool is_narrow(ir::NodeId node) const { return ir::is_narrow_float(graph_[node].dtype); }
  [[nodiscard]] bool is_computed(ValueId value) const {
    const Value& definition = kernel_.values[value];
    return (!definition.operands.empty() && definition.as<Load>() == nullptr) || builder_.is_exclusive(value);
  }

  /// Whether a later launch needs the node, directly or through views, and cannot read it from a sink.
  [[nodiscard]] bool is_needed_later(ir::NodeId node) const {
    bool has_open_sink = false;
    for (const int sink : ledger_.open_sinks(node)) {
      const bool written = std::ranges::find(fusion_.sinks, sink) != fusion_.sinks.end();
      if (written && ledger_.sinks()[sink].placement.array.dtype == graph_[node].dtype) return false;
      has_open_sink |= !written;
    }
    return has_open_sink || std::ranges::any_of(ledger_.users(node), [&](ir::NodeId user) {
             return is_view(graph_[user]) ? is_needed_later(user) : !members_.contains(user);
           });
  }

  /// Whether it is one step from values that are stored anyway, so that storing it too would only move more bytes.
  bool is_left_to_its_readers(ir::NodeId node) {
    const auto* map = graph_[node].as<ir::Map>();
    if (map == nullptr || ir::row_of(map->function).instructions > 1 || is_statistic(node) ||
        !ledger_.open_sinks(node).empty() || std::ranges::any_of(ledger_.users(node), [&](ir::NodeId user) {
          return members_.contains(user) || graph_[user].as<ir::Map>() == nullptr;
        }))
      return false;
    int stored = 0;
    for (const ir::NodeId operand : graph_[node].operands) {
      const ir::NodeId source = graph_.under_views(operand);
      if (members_.contains(source) && is_exclusive(source)) {
        if (!is_needed_later(source) || is_statistic(source)) return false;
        ++stored;
      } else if (2 * ir::element_count(graph_[source].shape).at_capacity() >
                 ir::element_count(graph_[node].shape).at_capacity()) {
        return false;
      }
    }
    return stored == 1 && kernel_.reductions.empty();
  }

  /// Whether a product will read it from memory, as that of a layer's weight does the gradient that its bias sums.
  [[nodiscard]] bool is_factor(ir::NodeId node) const {
    return ledger_.any_reader(node, [&](ir::NodeId user) {
      const auto* contract = graph_[user].as<ir::Contract>();
      return contract != nullptr && !contract->computed;
    });
  }

  /// Whether a later launch had better read it than compute it again, as it could. A residual stream would otherwise be
  /// summed from its start at every layer, and no product's stages could add to it if that is a lookup.
  bool is_worth_keeping(ir::NodeId node) {
    const auto joins_a_later_result = [&](ir::NodeId user) {
      const std::optional<ir::NodeId> anchor = ledger_.last_anchor(user);
      return !members_.contains(user) && graph_[user].as<ir::Map>() != nullptr && anchor &&
             !ledger_.is_finished(*anchor) && !members_.contains(*anchor) && is_product(graph_[*anchor]);
    };
    if (is_view(graph_[node]) || is_anchor(graph_[node]) || ledger_.find(node) || is_exclusive(node) ||
        is_statistic(node) || !is_needed_later(node))
      return false;
    if (is_factor(node) && !kernel_.reductions.empty()) return true;
    if (std::ranges::none_of(ledger_.users(node), joins_a_later_result)) return false;
    int large_loads = 0;
    for (std::set<ValueId> reached = {value_of(node)}; !reached.empty();) {
      const Value& value = kernel_.values[reached.extract(*reached.rbegin()).value()];
      reached.insert(value.operands.begin(), value.operands.end());
      const auto* load = value.as<Load>();
      if (load != nullptr && load->access.is_indirect()) return true;
      large_loads += load != nullptr && value.varies == kernel_.value_axes() ? 1 : 0;
    }
    return large_loads > 2;
  }

  /// Whether the node, or a view of it, has a user outside this kernel that is no product.
  [[nodiscard]] bool has_later_stage(ir::NodeId node) const {
    return ledger_.any_reader(node,
                              [&](ir::NodeId user) { return !members_.contains(user) && !is_product(graph_[user]); });
  }

  /// Whether a later launch broadcasts it to a Map.
  [[nodiscard]] bool is_applied_later(ir::NodeId node, bool is_broadcast = false) const {
    return std::ranges::any_of(ledger_.users(node), [&](ir::NodeId user) {
      const auto* view = graph_[user].as<ir::View>();
      if (view != nullptr) return is_applied_later(user, is_broadcast || view->kind == ir::View::Kind::expand);
      return is_broadcast && graph_[user].as<ir::Map>() != nullptr && !members_.contains(user);
    });
  }

  [[nodiscard]] bool follows_exact_statistic() const {
    const auto is_marked = [&](ir::NodeId node) { return ledger_.is_exact_statistic(node); };
    return std::ranges::any_of(builder_.visited(), is_marked, &Visit::node) ||
           std::ranges::any_of(members_, is_marked, &Members::value_type::first);
  }

  /// The summarised 16-bit nodes that later launches will compute again, or from which they will compute others.
  std::vector<ir::NodeId> find_unrounded() {
    std::vector<ir::NodeId> found;
    bool is_needed = false;
    for (const auto& [node, index, value] : builder_.visited()) {
      if (!is_narrow(node) || !summarised_[value] || !is_computed(value)) continue;
      if (builder_.is_exclusive(value) || read_back_.contains(value) || is_view(graph_[node])) continue;
      found.push_back(node);
      is_needed = is_needed || has_later_stage(node);
    }
    return is_needed ? found : std::vector<ir::NodeId>();
  }

  /// The view that alone reads the node, if it is one that merges permuted dimensions for a product, as for the heads
  /// of attention. The last stays where it is, so that storing this view costs no more.
  [[nodiscard]] std::optional<ir::NodeId> read_as_matrix(ir::NodeId node) const {
    if (graph_[node].shape.empty() || natural_strides(node).back() != 1) return std::nullopt;
    for (bool is_permuted = false; ledger_.users(node).size() == 1 && ledger_.open_sinks(node).empty();) {
      node = *ledger_.users(node).begin();
      const auto* view = graph_[node].as<ir::View>();
      if (view == nullptr || !members_.contains(node)) break;
      if (view->kind == ir::View::Kind::permute && view->parameters.back() == std::ssize(view->parameters) - 1) {
        is_permuted = true;
      } else if (view->kind != ir::View::Kind::reshape) {
        break;
      } else if (is_permuted) {
        return has_later_stage(node) || !ledger_.open_sinks(node).empty() ? std::nullopt : std::optional(node);
      }
    }
    return std::nullopt;
  }

  /// A product or a pool keeps the dimensions that it sums over, and takes its layout from the view that drops them.
  [[nodiscard]] ir::Strides natural_strides(ir::NodeId node) const {
    const ir::Shape& shape = graph_[node].shape;
    if (graph_[node].as<ir::Constant>() != nullptr) return ir::Strides(shape.size());
    ir::Strides strides = ir::natural_strides(graph_, node);
    if (!is_anchor(graph_[node]) || ledger_.users(node).empty()) return strides;
    const ir::NodeId user = *ledger_.users(node).begin();
    const auto* view = graph_[user].as<ir::View>();
    if (view == nullptr || view->kind != ir::View::Kind::reshape) return strides;
    const std::vector<ReshapeSegment> segments = reshape_segments(shape, graph_[user].shape);
    const auto is_one_dim = [](const ReshapeSegment& s) {
      return s.from_end == s.from_begin + 1 && s.to_end == s.to_begin + 1;
    };
    if (!std::ranges::all_of(segments, is_one_dim)) return strides;
    const ir::Strides viewed = ir::natural_strides(graph_, user);
    for (const ReshapeSegment& segment : segments) strides[segment.from_begin] = viewed[segment.to_begin];
    return strides;
  }

  void store(ir::NodeId node, const Placement& placement) {
    const ValueId value = value_of(node);
    const bool rounds = is_narrow(node) && placement.array.dtype == graph_[node].dtype && is_computed(value);
    if (rounds && summarised_[value] && has_later_stage(node)) read_back_.emplace(value, kernel_.stores.size());
    const ValueId stored =
        placement.array.dtype == graph_[node].dtype ? value : builder_.converted(value, placement.array.dtype);
    kernel_.stores.push_back({placement.access(members_.at(node), graph_[node].shape, kernel_.axes), stored});
  }

  void write_sinks(ir::NodeId node) {
    for (const int sink : ledger_.open_sinks(node)) {
      if (fusion_.sinks.size() == kMaxSinks) return;
      fusion_.sinks.push_back(sink);
      store(node, ledger_.sinks()[sink].placement);
    }
  }

  /// A cut that only a kernel's size or a reshape asks for changes no value. A reshape that has failed once succeeds
  /// only on contiguous memory.
  void hand_over_wanted(const Prerequisite& wanted) {
    const ir::Node& definition = graph_[wanted.node];
    const auto* load = kernel_.values[value_of(wanted.node)].as<Load>();
    const DType unrounded = load != nullptr && !ledger_.stays_unrounded(wanted.node) ? load->access.array.dtype : f32;
    const bool is_dense = is_view(definition) || ledger_.find(wanted.node, wanted.reader);
    hand_over(wanted.node, wanted.reader == Reader::stage && is_narrow(wanted.node) ? unrounded : definition.dtype,
              is_dense ? ir::row_major_strides(definition.shape) : natural_strides(wanted.node));
  }

  void hand_over(ir::NodeId node, DType dtype, ir::Strides strides) {
    const Size elements = ir::Spec(dtype, graph_[node].shape, strides).reach();
    fusion_.handovers.push_back({node, strides, static_cast<int>(kernel_.stores.size())});
    store(node, {{.dtype = dtype,
                  .elements = elements,
                  .aligned = ledger_.aligns(dtype, elements),
                  .is_constant = graph_.is_derived(node)},
                 0,
                 std::move(strides)});
  }

  const Ledger& ledger_;
  const ir::Graph& graph_ = ledger_.graph();
  const Members& members_;
  const Limits& limits_;
  KernelBuilder& builder_;
  Kernel& kernel_ = builder_.kernel();
  Fusion& fusion_;
  const std::vector<bool> summarised_ = kernel_.summarised();
  std::map<ValueId, int> read_back_;  // summarised values that later launches read rounded, each with its store
  bool leaves_statistic_ = !limits_.split.empty();  // unrounded, for a later launch
};

}  // namespace

void add_stores(const Ledger& ledger, const Members& members, const Limits& limits, std::optional<Prerequisite> wanted,
                KernelBuilder& builder, Fusion& fusion) {
  Storer(ledger, members, limits, builder, fusion).run(wanted);
}

}  // namespace fusechain::plan
