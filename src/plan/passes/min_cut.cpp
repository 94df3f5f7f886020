#include "plan/passes/min_cut.hpp"

#include <algorithm>
#include <unordered_map>

namespace fusechain::plan {
namespace {

/// Node n is an edge from its entry, 2 n, to its exit. Edge e ^ 1 runs against e.
class Flow {
 public:
  explicit Flow(const std::vector<CutNode>& nodes)
      : nodes_(nodes), edges_from_(2 * nodes.size()), is_cut_off_(2 * nodes.size()) {
    for (int node = 0; node < std::ssize(nodes); ++node) {
      add_edge(2 * node, 2 * node + 1, nodes[node].cost);
      for (const int next : nodes[node].next) add_edge(2 * node + 1, 2 * next, CutNode::kUncuttable);
    }
  }

  /// Sends more along the shortest way to an end. If there is none, no later search need look where this one has.
  bool augment(int start) {
    std::unordered_map<int, int> arrivals = {{start, -1}};
    std::vector<int> reached = {start};
    for (std::size_t i = 0; i < reached.size() && !is_cut_off_[start]; ++i) {
      const int vertex = reached[i];
      if (vertex % 2 == 1 && nodes_[vertex / 2].is_end) return send(vertex, arrivals), true;
      for (const int edge : edges_from_[vertex]) {
        const auto [to, room] = edges_[edge];
        if (room > 0 && !is_cut_off_[to] && arrivals.try_emplace(to, edge).second) reached.push_back(to);
      }
    }
    for (const int vertex : reached) is_cut_off_[vertex] = true;
    return false;
  }

  [[nodiscard]] bool cuts(int node) const { return is_cut_off_[2L * node] && !is_cut_off_[2L * node + 1]; }

 private:
  struct Edge {
    int to;
    std::int64_t room;
  };

  void add_edge(int from, int to, std::int64_t room) {
    edges_from_[from].push_back(static_cast<int>(edges_.size()));
    edges_.push_back({to, room});
    edges_from_[to].push_back(static_cast<int>(edges_.size()));
    edges_.push_back({from, 0});
  }

  void send(int end, const std::unordered_map<int, int>& arrivals) {
    std::vector<int> path;
    for (int edge = arrivals.at(end); edge >= 0; edge = arrivals.at(edges_[edge ^ 1].to)) path.push_back(edge);
    const std::int64_t amount = edges_[std::ranges::min(path, {}, [&](int edge) { return edges_[edge].room; })].room;
    for (const int edge : path) {
      edges_[edge].room -= amount;
      edges_[edge ^ 1].room += amount;
    }
  }

  const std::vector<CutNode>& nodes_;
  std::vector<Edge> edges_;
  std::vector<std::vector<int>> edges_from_;
  std::vector<bool> is_cut_off_;
};

}  // namespace

std::vector<int> min_cut(const std::vector<CutNode>& nodes) {
  Flow flow(nodes);
  for (int node = 0; node < std::ssize(nodes); ++node) {
    while (nodes[node].is_start && flow.augment(2 * node)) {
    }
  }
  std::vector<int> cut;
  for (int node = 0; node < std::ssize(nodes); ++node) {
    if (flow.cuts(node)) cut.push_back(node);
  }
  return cut;
}

}  // namespace fusechain::plan
