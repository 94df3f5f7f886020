// One comparison of kernels with the reference. A case is written on one line:
//
//   x -> linear(w) -> mul(s) | x=f32:8x64 w=f32:32x64@0,0.125 s=0.5 out=f32:8x32/40x1 --schedule=hopper --seed=3
//
// After the chain come its tensors, as NAME=SPEC[/STRIDES][@MEAN,DEVIATION[,SPIKE]], its scalars, and the options
// --schedule=WORD[,WORD]..., --matmul=MODE, --target=tiny90|tiny80|h100, --misaligned, --in-place, --repeat,
// --exact and --seed=N. The chain may mark dimensions as varying and inputs as constant.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <fusechain/chain.hpp>
#include <fusechain/matmul_mode.hpp>
#include <fusechain/runtime.hpp>
#include <fusechain/tensor_spec.hpp>

#include "ir/graph.hpp"

namespace fusechain::test {

/// Bell-shaped values within three deviations of the mean. A mask is true where they are positive.
struct Distribution {
  double mean = 0.25;
  double deviation = 1;
  std::optional<double> spike{};  ///< replaces the first element and two others

  friend bool operator==(const Distribution&, const Distribution&) = default;
};

struct Tensor {
  TensorSpec spec;
  Distribution data{};
};

struct Case {
  std::string chain;
  std::map<std::string, Tensor> tensors;  ///< the inputs, and outputs that do not have their default layout
  std::map<std::string, float> scalars;
  std::string schedule;
  MatmulMode matmul = MatmulMode::split;
  std::string target = "tiny90";  ///< what the emulator pretends to be
  bool misaligned = false;        ///< tensors start at an odd multiple of their element size
  bool in_place = false;          ///< an output shares the memory of an input, if the plan allows that
  bool repeat = false;            ///< the emulator, too, must give the same bits in a second run
  bool exact = false;             ///< the results must be the reference's, however their intermediates round
  std::uint64_t seed = 0;         ///< of the data and of the order of threads

  static Case parse(const std::string& line);

  [[nodiscard]] Chain parse_chain() const;
  [[nodiscard]] std::vector<NamedSpec> specs() const;
  [[nodiscard]] RuntimeOptions runtime_options(const Target& gpu) const;
  /// For its exact shapes.
  [[nodiscard]] ir::Graph lower() const;
};

/// The line that `Case::parse` reads.
std::string to_string(const Case& test);

}  // namespace fusechain::test
