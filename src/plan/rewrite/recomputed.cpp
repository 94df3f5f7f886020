// Convolutions that cost less to compute again than to store and read back.
#include <algorithm>

#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {
namespace {

// On an H100, writing and reading an element takes as long as about 1,000 terms in either tf32 or 16 bits, and a
// second launch also repeats the stages before the statistic.
constexpr std::int64_t kMostRepeatedTerms = 400;
// Which also bounds the recursion that copies them.
constexpr std::size_t kMostNodes = 512;

bool is_cheap_convolution(const ir::Graph& graph, const ir::Node& node) {
  const ir::Node* input = &graph[node.operands[0]];
  if (ir::element_count(input->shape).at_capacity() > kMostRepeatedTerms * ir::element_count(node.shape).at_capacity())
    return false;
  while (input->as<ir::View>() != nullptr) input = &graph[input->operands[0]];
  return input->as<ir::Window>() != nullptr;
}

}  // namespace

bool may_recompute(const ir::Graph& graph, ir::NodeId product) {
  if (graph.nodes().size() > kMostNodes || !is_cheap_convolution(graph, graph[product])) return false;
  const Repeater repeater(graph, [&](ir::NodeId each) { return each == product; });
  for (ir::NodeId node = product; node < std::ssize(graph.nodes()); ++node) {
    if (repeater.applies_statistic(node)) return true;
  }
  return false;
}

Repeater::Repeater(const ir::Graph& graph, const std::function<bool(ir::NodeId)>& products) : graph_(graph) {
  for (const ir::Node& node : graph.nodes()) {
    const auto id = static_cast<ir::NodeId>(derivations_.size());
    Derivation found = {-1, Path::none};
    for (const ir::NodeId operand : node.operands) found = std::max(found, derivations_[operand]);
    if (node.as<ir::Contract>() != nullptr) found = {id, products(id) ? Path::pointwise : Path::none};
    if (node.as<ir::Reduce>() != nullptr && found.second != Path::none) found.second = Path::through_statistic;
    derivations_.push_back(found);
  }
}

bool Repeater::applies_statistic(ir::NodeId node) const {
  const auto [product, path] = derivations_[node];
  const auto is_value = [&, product = product](ir::NodeId operand) {
    return derivations_[operand] == Derivation{product, Path::pointwise};
  };
  return path == Path::through_statistic && graph_[node].as<ir::Map>() != nullptr &&
         std::ranges::any_of(graph_[node].operands, is_value);
}

ir::NodeId Repeater::add_on_repeat(ir::Rewritten& rewritten, ir::NodeId node) {
  ir::Node copy = rewritten.rewired(graph_[node]);
  if (auto* contract = std::get_if<ir::Contract>(&copy.primitive)) contract->is_repeat = true;
  for (std::size_t i = 0; i < copy.operands.size(); ++i) {
    const ir::NodeId operand = graph_[node].operands[i];
    if (derivations_[operand] != Derivation{derivations_[node].first, Path::pointwise}) continue;
    if (!repeats_.contains(operand)) repeats_.emplace(operand, add_on_repeat(rewritten, operand));
    copy.operands[i] = repeats_.at(operand);
  }
  return rewritten.graph.intern(std::move(copy));
}

}  // namespace fusechain::plan
