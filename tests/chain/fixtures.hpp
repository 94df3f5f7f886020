#pragma once

#include <cmath>
#include <sstream>
#include <string>
#include <vector>

#include <fusechain/chain.hpp>
#include <fusechain/evaluate.hpp>

#include "api/lower.hpp"

namespace fusechain::testing {

/// Gives the chain's tensor inputs, in order, the specs in a list such as "f32:2x3 f16:3".
inline chain::Specs specs_of(const Chain& chain, const std::string& list) {
  chain::Specs specs;
  std::istringstream words(list);
  std::string word;
  for (const ChainInput& input : chain.inputs()) {
    if (!input.is_scalar && words >> word) specs[input.name] = TensorSpec::parse(word);
  }
  return specs;
}

inline ir::Graph lowered(const std::string& text, const std::string& specs) {
  const Chain chain = Chain::parse(text);
  return api::lower(chain, specs_of(chain, specs));
}

/// Element i of input k is 7 sin(1.7 i + k + 1).
inline std::map<std::string, HostTensor> wavy_inputs(const Chain& chain, const std::string& list) {
  std::map<std::string, HostTensor> inputs;
  const chain::Specs specs = specs_of(chain, list);
  for (const ChainInput& input : chain.inputs()) {
    HostTensor& tensor = inputs[input.name] = {specs.at(input.name), {}};
    for (int i = 0; i < tensor.spec.elements(); ++i) {
      tensor.values.push_back(7 * std::sin(1.7 * i + static_cast<double>(inputs.size())));
    }
  }
  return inputs;
}

/// The output of a chain whose one input, x, is a vector.
inline std::vector<double> run(const std::string& text, const std::vector<double>& x) {
  return evaluate(Chain::parse(text), {{"x", {{f32, {std::ssize(x)}}, x}}}).outputs.at("out").values;
}

}  // namespace fusechain::testing
