// Graphs and plans from one line of text.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include <fusechain/chain.hpp>

#include "api/lower.hpp"
#include "api/variants.hpp"
#include "plan/planner.hpp"

namespace fusechain::test {

inline constexpr std::size_t kMiB = 1 << 20;
using Words = std::vector<std::string>;

/// `line` is "CHAIN | NAME=SPEC NAME=SPEC...".
inline ir::Graph graph_of(const std::string& line) {
  const std::size_t bar = line.find('|');
  chain::Specs specs;
  std::istringstream words(line.substr(bar + 1));
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    specs[word.substr(0, equals)] = TensorSpec::parse(word.substr(equals + 1));
  }
  return api::lower(Chain::parse(line.substr(0, bar)), specs);
}

inline plan::Plan plan_of(const std::string& line, const plan::Options& options = {}) {
  return plan::make_plan(graph_of(line), options);
}

inline std::vector<LaunchInfo> launches(const std::string& line, const plan::Options& options = {}) {
  const plan::Plan planned = plan_of(line, options);
  std::vector<LaunchInfo> all;
  for (const plan::Launch* launch : api::launches_of(planned)) all.push_back(launch->info);
  return all;
}

inline plan::Options on(const std::string& arch, MatmulMode mode = MatmulMode::split,
                        const std::string& schedule = "") {
  return {.target = Target::named(arch), .matmul = mode, .schedule = schedule};
}

}  // namespace fusechain::test
