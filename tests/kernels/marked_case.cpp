#include "kernels/marked_case.hpp"

#include <algorithm>
#include <regex>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "api/ranges.hpp"
#include "emulator/random.hpp"
#include "plan/kernel/affine.hpp"

namespace fusechain::test {
namespace {

bool is_valid(const Case& test) {
  try {
    static_cast<void>(test.lower());
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// Every extent that equals `from` becomes `name`, in the tensors and among the sizes that operators take.
Case renamed(Case test, std::int64_t from, std::int64_t to, const std::string& name) {
  const std::vector<ChainInput> inputs = test.parse_chain().inputs();
  const std::regex as_list(R"((reshape|expand|layer_norm|rms_norm)\(\[([^\]]*)\])");
  const std::regex in_sizes(fmt::format(R"((\("(?:[^"]*, )?){}\b)", from));
  test.chain = std::regex_replace(std::regex_replace(test.chain, as_list, "$1(\"$2\""), in_sizes, "$1" + name);
  for (auto& [tensor_name, tensor] : test.tensors) {
    std::vector<std::int64_t> shape = tensor.spec.shape().to_vector();
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] != from) continue;
      shape[dim] = to;
      if (std::ranges::count(inputs, ChainInput{tensor_name}) > 0)
        test.chain.insert(0, fmt::format("varying {}({}={}); ", tensor_name, dim, name));
    }
    tensor.spec = api::resized(tensor.spec, shape);
  }
  return test;
}

std::int64_t end_of_range(std::int64_t extent, bool lower) {
  const std::int64_t most = plan::power_of_two_above(extent);
  const bool is_aligned = extent % 8 == 0 && most >= 32;
  return lower ? most / 2 + (is_aligned ? 8 : 1) : most - (is_aligned ? 0 : static_cast<int>(extent % 2));
}

/// Whether some integers could be indices along `extent` that `smaller` has no room for.
bool loses_indices(const Case& test, std::int64_t extent, std::int64_t smaller) {
  return std::ranges::any_of(test.tensors, [&](const auto& named) {
    const Tensor& tensor = named.second;
    const double largest = tensor.data.mean + 3 * tensor.data.deviation;
    return is_integer(tensor.spec.dtype()) && largest >= static_cast<double>(smaller) &&
           largest <= static_cast<double>(extent);
  });
}

}  // namespace

Case with_marks(const Case& test, std::uint64_t seed) {
  emu::Random random(seed / 2);
  Case marked = test;
  const std::string first = test.parse_chain().inputs().at(0).name;
  std::vector<std::int64_t> extents =
      test.tensors.contains(first) ? test.tensors.at(first).spec.shape().to_vector() : std::vector<std::int64_t>();
  if (random.one_in(2)) random.shuffle(extents);
  std::vector<std::string> names = {"n"};
  if (random.one_in(3)) names.emplace_back("m");
  std::vector<std::int64_t> taken;
  for (const std::int64_t extent : extents) {
    if (extent < 3 || names.empty() || std::ranges::count(taken, extent) > 0) continue;
    for (const std::int64_t value : {end_of_range(extent, seed % 2 == 1), extent}) {
      const Case trial = renamed(marked, extent, value, names.back());
      if (!is_valid(trial) || (value < extent && loses_indices(test, extent, value))) continue;
      marked = trial;
      taken.insert(taken.end(), {extent, value});
      names.pop_back();
      break;
    }
  }
  for (const auto& [name, tensor] : test.tensors) {
    Case trial = marked;
    trial.chain.insert(0, fmt::format("constant {}; ", name));
    if (name != first && seed % 4 < 2 && is_valid(trial)) marked = trial;
  }
  return marked;
}

}  // namespace fusechain::test
