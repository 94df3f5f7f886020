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

/// A chain is `layer` over and over, on a matrix x. {0} is the layer's number.
struct Kind {
  const char* name;
  const char* layer;
  fc::Dims x;
  bool is_unequal = false;  ///< then each layer's weights have rows of their own
};

constexpr const char* kResidual = "h = h -> layer_norm([256], g{0}) -> linear(w{0}) -> gelu -> add(h)";
constexpr const char* kMlp = "h = h -> rms_norm([256], g{0}) -> linear(w{0}) -> gelu -> matmul(w{0}) -> add(h)";
constexpr const char* kTransformer =
    "n = h -> layer_norm([256], g{0}); q = n -> linear(w{0}) -> reshape([8, 512, 4, 64]) -> transpose(1, 2)\n"
    "a = q -> matmul(q -> transpose(2, 3)) -> softmax(3) -> matmul(q) -> transpose(1, 2) -> reshape([4096, 256])\n"
    "h = a -> linear(w{0}) -> add(h); h = h -> layer_norm([256], g{0}) -> linear(w{0}) -> gelu -> matmul(w{0}) -> "
    "add(h)";
const Kind kKinds[] = {
    {"pointwise", "h = h -> mul(g{0}) -> gelu", {256, 256}},
    {"views",
     "h = h -> transpose(0, 1) -> reshape([128, 512]) -> transpose(0, 1) -> reshape([256, 256]) -> add(g{0})",
     {256, 256}},
    {"an output a layer", "h = h -> mul(g{0}) -> tanh; o{0} = h", {256, 256}},
    {"norms", "h = h -> layer_norm([256], g{0}) -> relu", {256, 256}},
    {"linear", "h = h -> linear(w{0}, g{0}) -> gelu", {4096, 256}},
    {"linear and norm", "h = h -> linear(w{0}) -> layer_norm([256], g{0}) -> gelu", {4096, 256}},
    {"residual linear", kResidual, {256, 256}},
    {"MLP", kMlp, {4096, 256}},
    {"MLP, one row", kMlp, {1, 256}},
    {"transformer", kTransformer, {4096, 256}},
    {"MLP, unequal", kMlp, {4096, 256}, true},
};

/// The least of nine runs, or one that takes over a second.
template <class Work>
double milliseconds(Work work) {
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < 9 && (run == 0 || best < 1000); ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(best, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

/// Returns the time to plan.
double report(const Kind& kind, int layers, double of_one) {
  std::string text = "h = x\n";
  std::string outputs = "return h";
  for (int layer = 0; layer < layers; ++layer) {
    text += fmt::format(fmt::runtime(kind.layer), layer) + '\n';
    if (std::string_view(kind.layer).ends_with("o{0} = h")) outputs += fmt::format(", o{}", layer);
  }
  fc::Chain chain;
  const double parsing = milliseconds([&] { chain = fc::Chain::parse(text + outputs); });
  fc::chain::Specs specs;
  for (const fc::ChainInput& input : chain.inputs()) {
    const std::int64_t rows =
        kind.is_unequal && input.name[0] == 'w' ? 4096 + 8 * std::stoi(input.name.substr(1)) : 256;
    specs[input.name] = {fc::bf16, input.name == "x"      ? kind.x
                                   : input.name[0] == 'g' ? fc::Dims{256}
                                                          : fc::Dims{rows, 256}};
  }
  fc::ir::Graph graph;
  const double lowering = milliseconds([&] { graph = fc::api::lower(chain, specs); });
  fc::plan::Plan plan;
  const double planning = milliseconds([&] { plan = fc::plan::make_plan(graph, {}); });
  const double emitting = milliseconds([&] { fc::api::sources_of(plan); });
  fmt::print("{:<20}{:>8}{:>10}{:10.2f}{:10.2f}{:10.2f}{:10.2f}{:14.1f}\n", kind.name, layers, plan.launches().size(),
             parsing, lowering, planning, emitting, layers == 1 ? 1 : planning / of_one);
  return planning;
}

}  // namespace

int main() try {
  fmt::print("{:<20}{:>8}{:>10}{:>10}{:>10}{:>10}{:>10}{:>14}\n", "chain", "layers", "launches", "parse ms", "lower ms",
             "plan ms", "emit ms", "plan over one");
  for (const Kind& kind : kKinds) {
    const double of_one = report(kind, 1, 0);
    for (const int layers : {32, 320}) report(kind, layers, of_one);
  }
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
