// Shows how the time to parse, lower, plan and emit grows with the length of a chain. Needs no GPU.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <limits>
#include <string>

#include <fmt/core.h>

#include <fusechain/chain.hpp>

#include "api/lower.hpp"
#include "api/variants.hpp"

namespace fc = fusechain;

namespace {

/// A chain is `layer` over and over. {0} is the layer's number.
struct Kind {
  const char* name;
  const char* layer;
  int operators;
};

constexpr Kind kKinds[] = {
    {"pointwise", "h = h -> mul(g{0}) -> gelu", 2},
    {"views", "h = h -> transpose(0, 1) -> reshape([128, 512]) -> transpose(0, 1) -> reshape([256, 256]) -> add(g{0})",
     5},
    {"norms", "h = h -> layer_norm([256], g{0}) -> relu", 2},
    {"residual linear", "h = h -> layer_norm([256], g{0}) -> linear(w{0}) -> gelu -> add(h)", 4},
    {"an output a layer", "h = h -> mul(g{0}) -> tanh; o{0} = h", 2},
};

/// The least of three runs, or one that takes over a second.
template <class Work>
double milliseconds(Work work) {
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < 3 && (run == 0 || best < 1000); ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(best, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

void report(const Kind& kind, int operators) {
  std::string text = "h = x\n";
  std::string outputs = "return h";
  for (int layer = 0; layer < operators / kind.operators; ++layer) {
    text += fmt::format(fmt::runtime(kind.layer), layer) + '\n';
    if (std::string_view(kind.layer).ends_with("o{0} = h")) outputs += fmt::format(", o{}", layer);
  }
  fc::Chain chain;
  const double parsing = milliseconds([&] { chain = fc::Chain::parse(text + outputs); });
  fc::chain::Specs specs;
  for (const fc::ChainInput& input : chain.inputs()) {
    specs[input.name] = {fc::bf16, input.name[0] == 'g' ? fc::Dims{256} : fc::Dims{256, 256}};
  }
  fc::ir::Graph graph;
  const double lowering = milliseconds([&] { graph = fc::api::lower(chain, specs); });
  fc::plan::Plan plan;
  const double planning = milliseconds([&] { plan = fc::plan::make_plan(graph, {}); });
  const double emitting = milliseconds([&] { fc::api::sources_of(plan); });
  fmt::print("{:<20}{:>10}{:>10}{:10.1f}{:10.1f}{:10.1f}{:10.1f}\n", kind.name, operators,
             fc::api::launches_of(plan).size(), parsing, lowering, planning, emitting);
}

}  // namespace

int main() try {
  fmt::print("{:<20}{:>10}{:>10}{:>10}{:>10}{:>10}{:>10}\n", "chain", "operators", "launches", "parse ms", "lower ms",
             "plan ms", "emit ms");
  for (const Kind& kind : kKinds) {
    for (const int operators : {100, 300, 1000}) report(kind, operators);
  }
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
