// The part of a comparison that both back ends share: the data going in, and the judgement of what comes out.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <fusechain/evaluate.hpp>
#include <fusechain/launch_info.hpp>

#include "emulator/runner.hpp"
#include "kernels/case.hpp"
#include "plan/plan.hpp"

namespace fusechain::test {

struct Verdict {
  std::string failure;  ///< empty if the case passed
  std::vector<LaunchInfo> launches{};
  /// The share of elements whose tolerance is under a tenth of the result's typical size.
  double sharpness = 1;
  bool varies = false;  ///< whether a launch takes an extent at run time
};

/// A case with its data.
class Trial {
 public:
  explicit Trial(const Case& test);

  [[nodiscard]] const ir::Graph& graph() const { return graph_; }
  [[nodiscard]] const std::vector<std::vector<ir::Element>>& values() const { return values_; }
  /// The memory for any of the `plans`: the inputs, with garbage in their gaps, and outputs that are all garbage.
  [[nodiscard]] emu::Bindings before(std::span<const plan::Plan> plans) const;
  /// The float64 results.
  [[nodiscard]] Evaluation reference() const;
  /// Compares the memory that `plan` left with the reference, and checks that it changed nothing but its results.
  [[nodiscard]] Verdict judge(const plan::Plan& plan, const emu::Bindings& after) const;

 private:
  Case case_;
  ir::Graph graph_;
  emu::Bindings before_;
  std::vector<std::vector<ir::Element>> values_;  ///< of each input, in row-major order
};

}  // namespace fusechain::test
