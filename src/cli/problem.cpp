#include "cli/problem.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include <fusechain/error.hpp>

#include "api/lower.hpp"
#include "chain/text.hpp"
#include "cli/npz.hpp"
#include "cli/random_input.hpp"
#include "process/file.hpp"

namespace fusechain::cli {
namespace {

using chain::kMaxTextBytes;

std::string read_chain_file(const std::string& path) {
  process::InputFile file(path);
  std::string text = file.read(kMaxTextBytes + 1);
  if (text.size() > kMaxTextBytes) {
    throw InputError(fmt::format("'{}': expected at most {} bytes of chain text", path, kMaxTextBytes));
  }
  return text;
}

/// `argument` is chain text, or @FILE.
Chain parse_chain(const std::string& argument, const std::vector<std::string>& scalars) {
  const bool in_file = argument.starts_with('@');
  const std::string text = in_file ? read_chain_file(argument.substr(1)) : argument;
  try {
    return Chain::parse(text, scalars);
  } catch (const InputError& error) {
    if (in_file) throw InputError(fmt::format("{}: {}", argument.substr(1), error.what()));
    if (std::error_code ignored; !std::filesystem::is_regular_file(argument, ignored)) throw;
    throw InputError(fmt::format(
        "expected chain text, got the name of a file: write @{0} to read it, or --program {0} for a saved program",
        argument));
  }
}

float parse_scalar(const std::string& name, const std::string& text) {
  float value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw InputError(fmt::format("--scalar {}: expected a float32 number, got '{}'", name, text));
  }
  return value;
}

TensorSpec parse_spec(const std::string& name, const std::string& text) {
  try {
    return TensorSpec::parse(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("--in {}: {}", name, error.what()));
  }
}

void mark_varying(Chain& chain, const std::string& place, const std::string& extent) {
  const std::size_t colon = std::min(place.rfind(':'), place.size() - 1);
  std::int64_t dim = 0;
  const auto [end, error] = std::from_chars(place.data() + colon + 1, place.data() + place.size(), dim);
  if (error != std::errc() || end != place.data() + place.size())
    throw InputError(fmt::format("--varying: expected NAME:DIM=EXTENT, such as x:0=batch, got '{}={}'", place, extent));
  chain.mark_varying(place.substr(0, colon), dim, extent);
}

/// The shortest extent that indices made from this input look into.
std::int64_t limit_of_integers(const ir::Graph& graph, const std::string& name) {
  constexpr std::int64_t kWithoutIndices = 100;
  std::optional<std::int64_t> limit;
  std::vector<bool> follows;
  for (const ir::Node& node : graph.nodes()) {
    for (const auto& [indices, dim] : checked_indices(node)) {
      const std::int64_t extent = graph[node.operands[0]].shape[dim];
      if (follows[indices]) limit = std::min(limit.value_or(extent), extent);
    }
    const auto* input = node.as<ir::Input>();
    follows.push_back(input != nullptr ? graph.inputs[input->slot].name == name
                                       : std::ranges::any_of(node.operands, [&](ir::NodeId operand) {
                                           return follows[operand] && is_integer(graph[operand].dtype);
                                         }));
  }
  return limit.value_or(kWithoutIndices);
}

/// Every name given to `option` must be in `known`, which `kind` describes, as in "an input".
void check_names(std::string_view option, const Assignments& given, std::string_view kind,
                 const std::vector<std::string>& known) {
  for (const auto& [name, value] : given) {
    if (std::find(known.begin(), known.end(), name) == known.end()) {
      throw InputError(
          fmt::format("{}: expected {} of the chain ({}), got '{}'", option, kind, fmt::join(known, ", "), name));
    }
  }
}

}  // namespace

Problem::Problem(const Arguments& arguments) {
  std::vector<std::string> scalar_names;
  for (const auto& [name, text] : arguments.scalars) {
    scalars_[name] = parse_scalar(name, text);
    scalar_names.push_back(name);
  }
  std::optional<Function> loaded;
  if (!arguments.program.empty()) loaded = Runtime(arguments.runtime).load(arguments.program);
  chain_ = loaded ? loaded->chain() : parse_chain(arguments.chain, scalar_names);
  for (const auto& [place, extent] : arguments.varying) mark_varying(chain_, place, extent);
  for (const std::string& input : arguments.constants) chain_.mark_constant(input);
  scalar_names.clear();
  for (const ChainInput& input : chain_.inputs()) (input.is_scalar ? scalar_names : tensors_).push_back(input.name);
  if (loaded) check_names("--scalar", arguments.scalars, "a scalar", scalar_names);

  std::vector<std::string> tensors_and_outputs = tensors_;
  for (const std::string& name : chain_.outputs()) tensors_and_outputs.push_back(name);
  check_names("--in", arguments.specs, "a tensor", tensors_and_outputs);
  check_names("--save", arguments.saves, "a tensor", tensors_and_outputs);
  check_names("--load", arguments.loads, "an input tensor", tensors_);

  for (const auto& [name, text] : arguments.specs) specs_[name] = parse_spec(name, text);
  for (const auto& [name, path] : arguments.loads) add_file(name, path);
  if (loaded) saved_ = loaded->specialize(specs());
  for (const std::string& name : tensors_) {
    if (saved_) specs_.try_emplace(name, saved_->spec(name));
    if (!specs_.contains(name)) {
      throw InputError(fmt::format(
          "input '{0}' has no spec: give it one, as in --in {0}=f32:64x256, or use --load or --scalar", name));
    }
  }
}

void Problem::add_file(const std::string& name, const std::string& path) {
  const TensorSpec& found = files_.emplace(name, open_array(path, name)).first->second.spec();
  const TensorSpec& declared = specs_.emplace(name, found).first->second;
  if (declared.shape() != found.shape()) {
    throw InputError(fmt::format("--load {}: expected the shape [{}] that --in gives, but '{}' has [{}]", name,
                                 fmt::join(declared.shape(), ", "), path, fmt::join(found.shape(), ", ")));
  }
}

std::vector<NamedSpec> Problem::specs() const {
  std::vector<NamedSpec> specs;
  for (const auto& [name, spec] : specs_) specs.push_back({name, spec});
  return specs;
}

TensorSpec Problem::result_spec(const std::string& name, const TensorSpec& computed) const {
  const auto given = specs_.find(name);
  if (given == specs_.end() || std::find(tensors_.begin(), tensors_.end(), name) != tensors_.end()) return computed;
  if (given->second.shape() != computed.shape()) {
    throw InputError(
        fmt::format("--in {}: expected the shape of {}, got {}", name, to_string(computed), to_string(given->second)));
  }
  return given->second;
}

Arrays Problem::make_inputs(std::uint64_t seed) {
  chain::Specs input_specs;
  for (const std::string& name : tensors_) input_specs[name] = specs_.at(name);
  const ir::Graph graph = api::lower(chain_, input_specs);
  Arrays inputs;
  for (const std::string& name : tensors_) {
    const TensorSpec& spec = specs_.at(name);
    const auto file = files_.find(name);
    inputs.emplace(name, file != files_.end() ? file->second.read(spec)
                                              : random_input(name, spec, seed, limit_of_integers(graph, name)));
  }
  return inputs;
}

}  // namespace fusechain::cli
