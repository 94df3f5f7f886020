// Convolutions that cost less to compute again than to store and read back.
#include <algorithm>
#include <map>

#include "ir/rewrite.hpp"
#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {
namespace {

// On an H100, writing and reading an element takes as long as about 1,000 terms in either tf32 or 16 bits, and a
// second launch also repeats the stages before the statistic.
constexpr std::int64_t kMostRepeatedTerms = 400;

bool is_cheap_convolution(const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Contract>() == nullptr) return false;
  const ir::Node* input = &graph[node.operands[0]];
  if (ir::element_count(input->shape) > kMostRepeatedTerms * ir::element_count(node.shape)) return false;
  while (input->as<ir::View>() != nullptr) input = &graph[input->operands[0]];
  return input->as<ir::Window>() != nullptr;
}

/// How a node derives from a cheap convolution, if no other product lies between.
enum class Derivation : std::uint8_t { none, pointwise, through_statistic };

/// Follows a graph as it grows, and makes second copies of its pointwise nodes.
class Repeater {
 public:
  Derivation derivation(const ir::Graph& graph, ir::NodeId node) {
    while (std::ssize(derivations_) <= node) {
      derivations_.push_back(derive(graph, graph[static_cast<ir::NodeId>(derivations_.size())]));
    }
    return derivations_[node];
  }

  /// Whether the node is where a statistic meets the values that it describes.
  bool applies_statistic(const ir::Graph& graph, const ir::Node& node) {
    const auto has = [&](Derivation wanted) {
      return std::ranges::any_of(node.operands,
                                 [&](ir::NodeId operand) { return derivation(graph, operand) == wanted; });
    };
    return node.as<ir::Map>() != nullptr && has(Derivation::pointwise) && has(Derivation::through_statistic);
  }

  /// `node` with each pointwise operand taken from the product's repeat.
  ir::NodeId add_on_repeat(ir::Graph& graph, ir::Node node) {
    if (auto* contract = std::get_if<ir::Contract>(&node.primitive)) {
      contract->is_repeat = true;
      return graph.intern(std::move(node));
    }
    for (ir::NodeId& operand : node.operands) {
      if (derivation(graph, operand) != Derivation::pointwise) continue;
      if (!repeats_.contains(operand)) repeats_.emplace(operand, add_on_repeat(graph, graph[operand]));
      operand = repeats_.at(operand);
    }
    return graph.intern(std::move(node));
  }

 private:
  [[nodiscard]] Derivation derive(const ir::Graph& graph, const ir::Node& node) const {
    if (node.as<ir::Contract>() != nullptr) {
      return is_cheap_convolution(graph, node) ? Derivation::pointwise : Derivation::none;
    }
    Derivation furthest = Derivation::none;
    for (const ir::NodeId operand : node.operands) furthest = std::max(furthest, derivations_[operand]);
    return furthest != Derivation::none && node.as<ir::Reduce>() != nullptr ? Derivation::through_statistic : furthest;
  }

  std::vector<Derivation> derivations_;
  std::map<ir::NodeId, ir::NodeId> repeats_;
};

}  // namespace

std::optional<ir::Graph> repeat_cheap_convolutions(const ir::Graph& graph) {
  Repeater original;
  Repeater copy;
  return ir::rewrite(
      graph, [&](const ir::Node& node) { return original.applies_statistic(graph, node); },
      [&](ir::Graph& result, const ir::Node& node) { return copy.add_on_repeat(result, node); });
}

}  // namespace fusechain::plan
