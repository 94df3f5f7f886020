#include "plan/fusion.hpp"

#include <algorithm>
#include <functional>

#include <fmt/core.h>

#include "ir/layout.hpp"

namespace fusechain::plan {
namespace {

// Registers, compile time and the scheduler's search all grow with these.
constexpr std::size_t kMaxReductions = 6;
constexpr std::size_t kMaxSinks = 16;

void add_once(std::vector<std::string>& list, std::string text) {
  if (!text.empty() && std::find(list.begin(), list.end(), text) == list.end()) list.push_back(std::move(text));
}

/// The shape whose dimensions a kernel's axes come from.
ir::Shape domain_shape(const Ledger& ledger, ir::NodeId root) {
  const ir::Graph& graph = ledger.graph();
  if (!is_anchor(graph[root]) || ledger.is_finished(root)) return graph[root].shape;
  const PendingMerge* pending = ledger.pending_merge(root);
  if (pending == nullptr) return graph[graph[root].operands[0]].shape;
  ir::Shape shape = graph[root].shape;
  shape.push_back(pending->parts);
  return shape;
}

/// One attempt over fixed axes. A member is a node that the kernel computes once per element, at a known index;
/// each member proposes that index to its users.
class Growth {
 public:
  Growth(const Ledger& ledger, const Domain& domain, const Limits& limits)
      : ledger_(ledger), graph_(ledger.graph()), domain_(domain), limits_(limits), builder_(ledger, domain.axes()) {}

  void start(ir::NodeId root, MatmulMode default_mode) {
    const Index index = domain_.index();
    if (!is_anchor(graph_[root]) || ledger_.is_finished(root)) {
      builder_.value(root, index);
      join(root, index);
    } else if (const PendingMerge* pending = ledger_.pending_merge(root)) {
      const Index result = builder_.merge(*pending, index);
      for (const ir::NodeId node : pending->nodes) join(node, result);
    } else if (graph_[root].as<ir::Contract>() != nullptr) {
      join(root, builder_.contract(root, index, default_mode));
    } else {
      join(root, builder_.reduce(root, index, limits_.split.contains(root)));
    }
    adopt_visited();
  }

  void grow() {
    while (!waiting_.empty() && sinks_reached_ < kMaxSinks) {
      const ir::NodeId node = *waiting_.begin();
      waiting_.erase(waiting_.begin());
      if (members_.contains(node) || ledger_.is_finished(node) || waits_for(node)) continue;
      try {
        admit(node);
        adopt_visited();
      } catch (const Refusal& refusal) {
        refusals_[node] = refusal.reason;
      } catch (const SplitAxis& request) {
        if (Domain(domain_).split(request)) throw;
        refusals_[node] = "its windows straddle another split of the same dimension";
      }
    }
  }

  /// `wanted` is handed over whatever its users are.
  Fusion finish(std::optional<ir::NodeId> wanted = std::nullopt) {
    for (const auto& [node, index] : members_) {
      if (has_value(node)) write_sinks(node, index);
      if (is_exclusive(node)) fusion_.finished.push_back(node);
    }
    for (const auto& [node, index] : members_) {
      const ir::Node& definition = graph_[node];
      if (node == wanted) {
        hand_over(node, index, definition.dtype,
                  is_needed_densely(node) ? dense_strides(definition.shape) : natural_strides(node));
      } else if (is_exclusive(node) && !is_view(definition)) {
        const DType dtype = must_stay_unrounded(node) ? f32 : definition.dtype;
        if (dtype != definition.dtype || is_needed_later(node)) hand_over(node, index, dtype, natural_strides(node));
      }
    }
    describe();
    fusion_.reduction_nodes = builder_.reduction_nodes();
    for (const auto& nodes : fusion_.reduction_nodes) fusion_.reduction_indices.push_back(members_.at(nodes[0]));
    fusion_.kernel = std::move(builder_.kernel());
    fusion_.kernel.prune();
    return std::move(fusion_);
  }

 private:
  void join(ir::NodeId node, const Index& index) {
    if (!members_.emplace(node, index).second) return;
    waiting_.insert(ledger_.users(node).begin(), ledger_.users(node).end());
    sinks_reached_ += ledger_.open_sinks(node).size();
  }

  /// A prologue's nodes are members too, which brings in sibling outputs and statistics.
  void adopt_visited() {
    for (; adopted_ < builder_.visited().size(); ++adopted_) {
      const auto& [node, index] = builder_.visited()[adopted_];
      const Kernel& kernel = builder_.kernel();
      const bool spans_kernel = kernel.values[builder_.value(node, index)].varies == kernel.value_axes();
      if (spans_kernel && covers(index, graph_[node].shape, domain_.axes())) join(node, index);
    }
  }

  void admit(ir::NodeId node) {
    const ir::Node& definition = graph_[node];
    if (const auto limit = limits_.excluded.find(node); limit != limits_.excluded.end())
      throw Refusal{limit->second, {}};
    if (definition.as<ir::Contract>() != nullptr) throw Refusal{"a product reads its operands from memory", {}};
    if (definition.as<ir::Map>() != nullptr) return admit_map(node);

    const Index operand_index = members_.at(definition.operands[0]);
    if (definition.as<ir::Reduce>() != nullptr) {
      if (ledger_.pending_merge(node) != nullptr) return;
      if (builder_.kernel().reductions.size() >= kMaxReductions && !has_sibling(node))
        throw Refusal{"the kernel has enough statistics", {}};
      return join(node, builder_.reduce(node, operand_index, limits_.split.contains(node)));
    }
    // A window may split an axis raggedly, which only a pool that joins is worth.
    if (definition.as<ir::Window>() != nullptr && !leads_to_reduce(node)) return;
    if (const std::optional<Index> index = push_index(graph_, node, operand_index, domain_.axes())) {
      builder_.value(node, *index);
      join(node, *index);
    }
  }

  /// Whether the node applies one of this kernel's statistics to each of its points.
  [[nodiscard]] bool applies_statistic(ir::NodeId node) const {
    const std::optional<ir::NodeId> anchor = ledger_.last_anchor(node);
    return anchor && !ledger_.is_finished(*anchor) &&
           ir::element_count(graph_[node].shape) > ir::element_count(graph_[*anchor].shape);
  }

  void admit_map(ir::NodeId node) {
    if (!limits_.applies_statistics && applies_statistic(node))
      throw Refusal{"it is cheaper to compute where it is used than to store", {}};
    std::optional<Refusal> refusal;
    for (const ir::NodeId operand : graph_[node].operands) {
      const auto member = members_.find(operand);
      if (member == members_.end()) continue;
      try {
        builder_.value(node, member->second);
        return join(node, member->second);
      } catch (const Refusal& obstacle) {
        refusal = obstacle;
      }
    }
    throw Refusal(refusal.value());
  }

  /// An anchor of a later launch that the node depends on. Pulling the node would find one too, but only after a long
  /// walk, and an input may have a user in every kernel of a long chain.
  [[nodiscard]] std::optional<ir::NodeId> waits_for(ir::NodeId node) const {
    const std::optional<ir::NodeId> anchor = ledger_.last_anchor(node);
    return anchor && !ledger_.is_finished(*anchor) && !members_.contains(*anchor) ? anchor : std::nullopt;
  }

  /// Whether a member reduces the same operand, as a mean does beside a variance.
  [[nodiscard]] bool has_sibling(ir::NodeId reduce) const {
    const std::vector<ir::NodeId>& users = ledger_.users(graph_[reduce].operands[0]);
    return std::any_of(users.begin(), users.end(),
                       [&](ir::NodeId user) { return is_anchor(graph_[user]) && members_.contains(user); });
  }

  [[nodiscard]] bool leads_to_reduce(ir::NodeId node) const {
    return std::any_of(ledger_.users(node).begin(), ledger_.users(node).end(), [&](ir::NodeId user) {
      if (is_view(graph_[user])) return leads_to_reduce(user);
      return graph_[user].as<ir::Reduce>() != nullptr && !limits_.excluded.contains(user);
    });
  }

  [[nodiscard]] bool has_value(ir::NodeId member) const { return !limits_.split.contains(member); }
  bool is_exclusive(ir::NodeId member) {
    return has_value(member) && builder_.is_exclusive(builder_.value(member, members_.at(member)));
  }

  /// Whether a later launch needs the node, directly or through views, and cannot read it from a sink.
  [[nodiscard]] bool is_needed_later(ir::NodeId node) const {
    bool has_open_sink = false;
    for (const int sink : ledger_.open_sinks(node)) {
      const bool written = std::find(fusion_.sinks.begin(), fusion_.sinks.end(), sink) != fusion_.sinks.end();
      if (written && ledger_.sinks()[sink].placement.array.dtype == graph_[node].dtype) return false;
      has_open_sink |= !written;
    }
    return has_open_sink || std::any_of(ledger_.users(node).begin(), ledger_.users(node).end(), [&](ir::NodeId user) {
             return is_view(graph_[user]) ? is_needed_later(user) : !members_.contains(user);
           });
  }

  /// Whether the node, or a view of it, has a user outside this kernel.
  [[nodiscard]] bool has_later_user(ir::NodeId node) const {
    return std::any_of(ledger_.users(node).begin(), ledger_.users(node).end(), [&](ir::NodeId user) {
      return is_view(graph_[user]) ? has_later_user(user) : !members_.contains(user);
    });
  }

  /// The users of the node or of its Views that are outside this kernel. A Window counts as one.
  void find_later_users(ir::NodeId node, std::vector<ir::NodeId>& found) const {
    for (const ir::NodeId user : ledger_.users(node)) {
      if (graph_[user].as<ir::View>() != nullptr) {
        find_later_users(user, found);
      } else if (is_view(graph_[user]) || !members_.contains(user)) {
        found.push_back(user);
      }
    }
  }

  /// Whether it is a 16-bit statistic that a later launch applies to the unrounded values that it came from. Rounded, a
  /// maximum would equal none of them. A product needs its operands in their own type.
  bool must_stay_unrounded(ir::NodeId node) {
    const Kernel& kernel = builder_.kernel();
    const bool is_statistic = kernel.values[builder_.value(node, members_.at(node))].varies != kernel.value_axes();
    if (size_of(graph_[node].dtype) != 2 || !is_statistic || rounds_reduced_values_) return false;
    std::vector<ir::NodeId> users;
    find_later_users(node, users);
    bool is_applied = false;
    for (const ir::NodeId user : users) {
      if (is_view(graph_[user]) || graph_[user].as<ir::Contract>() != nullptr) return false;
      is_applied |= ir::element_count(graph_[user].shape) > ir::element_count(graph_[node].shape);
    }
    return is_applied;
  }

  /// A reshape that has failed once succeeds only on contiguous memory.
  [[nodiscard]] bool is_needed_densely(ir::NodeId node) const { return is_view(graph_[node]) || ledger_.find(node); }

  [[nodiscard]] std::vector<std::int64_t> natural_strides(ir::NodeId node) const {
    if (graph_[node].as<ir::Constant>() != nullptr) return std::vector<std::int64_t>(graph_[node].shape.size());
    return ir::natural_strides(graph_, node);
  }

  void store(ir::NodeId node, const Index& index, const Placement& placement) {
    const ValueId value = builder_.value(node, index);
    builder_.kernel().stores.push_back({placement.access(index, graph_[node].shape, domain_.axes()), value});
    const DType dtype = placement.array.dtype;
    if (dtype != graph_[node].dtype || size_of(dtype) != 2 || !has_later_user(node)) return;
    builder_.round_before_partials(value, dtype);
    for (const Reduction& reduction : builder_.kernel().reductions) {
      rounds_reduced_values_ |= reduction.operands[0] == value;
    }
  }

  void write_sinks(ir::NodeId node, const Index& index) {
    for (const int sink : ledger_.open_sinks(node)) {
      if (fusion_.sinks.size() == kMaxSinks) return;
      fusion_.sinks.push_back(sink);
      store(node, index, ledger_.sinks()[sink].placement);
    }
  }

  void hand_over(ir::NodeId node, const Index& index, DType dtype, std::vector<std::int64_t> strides) {
    std::int64_t elements = 1;
    for (std::size_t dim = 0; dim < strides.size(); ++dim) elements += (graph_[node].shape[dim] - 1) * strides[dim];
    fusion_.handovers.push_back({node, strides, static_cast<int>(builder_.kernel().stores.size())});
    store(node, index,
          {{.dtype = dtype, .elements = elements, .aligned = ledger_.aligns(dtype, elements)}, 0, std::move(strides)});
  }

  void describe() {
    const std::vector<std::uint32_t> used = builder_.kernel().stages_using();
    std::set<ir::NodeId> computed;
    for (const auto& [node, index] : builder_.visited()) {
      const ValueId value = builder_.value(node, index);
      const bool is_map = graph_[node].as<ir::Map>() != nullptr;
      if (is_map && used[value] != 0 && !ledger_.find(node)) computed.insert(node);
    }
    for (const auto& [node, index] : members_) {
      if (is_anchor(graph_[node]) && !ledger_.is_finished(node)) computed.insert(node);
      if (!has_value(node) || is_exclusive(node)) describe_cuts(node, node);
    }
    for (const ir::NodeId node : computed) add_once(fusion_.operators, graph_[node].origin);
  }

  void describe_cuts(ir::NodeId member, ir::NodeId node) {
    for (const ir::NodeId user : ledger_.users(node)) {
      if (is_view(graph_[user])) {
        describe_cuts(member, user);
      } else if (!members_.contains(user)) {
        const auto refusal = refusals_.find(user);
        std::string reason = "it does not read this kernel's values one to one";
        if (const auto anchor = waits_for(user))
          reason = fmt::format("it waits for {} in a later launch", graph_[*anchor].origin);
        if (graph_[user].as<ir::Contract>() != nullptr) reason = "a product reads its operands from memory";
        if (!has_value(member)) reason = "the next launch finishes the statistics of " + graph_[member].origin;
        if (refusal != refusals_.end()) reason = refusal->second;
        add_once(fusion_.cuts, fmt::format("{}: {}", graph_[user].origin, reason));
      }
    }
  }

  const Ledger& ledger_;
  const ir::Graph& graph_;
  const Domain& domain_;
  const Limits& limits_;
  KernelBuilder builder_;
  std::map<ir::NodeId, Index> members_;
  std::set<ir::NodeId> waiting_;
  std::map<ir::NodeId, std::string> refusals_;
  std::size_t adopted_ = 0;
  std::size_t sinks_reached_ = 0;
  bool rounds_reduced_values_ = false;  // in storing them for a later launch, after they were reduced unrounded
  Fusion fusion_;
};

/// Starts again with finer axes whenever a view asks for them. Each restart adds an axis, so there are few.
Fusion with_axes_split(const ir::Shape& shape, const std::function<Fusion(const Domain&)>& attempt) {
  for (Domain domain(shape);;) {
    try {
      return attempt(domain);
    } catch (const SplitAxis& request) {
      domain.split(request);
    }
  }
}

}  // namespace

Fusion fuse(const Ledger& ledger, ir::NodeId root, const Limits& limits, MatmulMode default_mode) {
  return with_axes_split(domain_shape(ledger, root), [&](const Domain& domain) {
    Growth growth(ledger, domain, limits);
    growth.start(root, default_mode);
    growth.grow();
    return growth.finish();
  });
}

Fusion fuse_alone(const Ledger& ledger, ir::NodeId node) {
  const Limits none;
  return with_axes_split(ledger.graph()[node].shape, [&](const Domain& domain) {
    Growth growth(ledger, domain, none);
    growth.start(node, MatmulMode::split);
    return growth.finish(node);
  });
}

}  // namespace fusechain::plan
