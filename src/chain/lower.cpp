#include "chain/lower.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "chain/call.hpp"
#include "chain/operator.hpp"
#include "chain/suggest.hpp"
#include "chain/varying.hpp"
#include "ir/extents.hpp"
#include "ir/layout.hpp"

namespace fusechain::chain {
namespace {

/// The planner follows a node's views by recursion, and anew for each user.
constexpr int kMostViewsInARow = 64;

void refuse_unknown(const Specs& specs, const std::vector<std::string_view>& names, std::string_view kind) {
  const std::set<std::string_view> known(names.begin(), names.end());
  for (const auto& [name, spec] : specs) {
    if (!known.contains(name)) {
      throw InputError(fmt::format("the chain has no {} '{}'{}", kind, name, suggest_or_list(name, names)));
    }
  }
}

void check_names(const Description& description, const Specs& inputs, const Specs& outputs) {
  if (description.outputs().empty() && !description.writes_in_place()) throw InputError("the chain has no output");
  std::vector<std::string_view> names;
  for (const ChainInput& input : description.inputs()) {
    if (!input.is_scalar) {
      names.push_back(input.name);
    } else if (inputs.contains(input.name)) {
      throw InputError(fmt::format("'{}' is a scalar, but was given as a tensor", input.name));
    }
  }
  refuse_unknown(inputs, names, "input");
  for (const std::string_view name : names) {
    if (!inputs.contains(std::string(name))) {
      throw InputError(fmt::format("the chain reads the input '{}', which was not given", name));
    }
  }
  names.clear();
  for (const Output& output : description.outputs()) names.push_back(output.name);
  refuse_unknown(outputs, names, "output");
}

Lowered lower_input(Progress& progress, const Description& description, int slot, const ir::Spec& spec) {
  const auto& [name, is_scalar] = description.inputs()[static_cast<std::size_t>(slot)];
  progress.graph.set_origin({});
  const ir::NodeId node = progress.graph.input({name, spec, is_scalar, description.constants().contains(slot)});
  if (is_scalar) return {node, true};
  return {node, false, slot, ValueId{static_cast<int>(progress.values.size())}, node};
}

bool is_discontinuous(const Step& step) {
  const bool casts_to_whole = std::ranges::any_of(step.arguments, [](const Argument& argument) {
    const auto* word = std::get_if<std::string>(&argument);
    const DType dtype = word != nullptr ? ir::find_dtype(*word).value_or(f32) : f32;
    return dtype == boolean || is_integer(dtype);
  });
  return step.op != nullptr && (step.op->result == Result::mask || casts_to_whole ||
                                (step.op->has_steps != nullptr && step.op->has_steps(step)));
}

/// For each step, whether a discontinuous one depends on it. The last bits of its numbers then matter: a float32 0.3,
/// less the literal 0.3, must be zero.
std::vector<bool> find_sensitive(const std::vector<Step>& steps) {
  std::vector<bool> sensitive(steps.size());
  for (std::size_t i = steps.size(); i-- > 0;) {
    sensitive[i] = sensitive[i] || is_discontinuous(steps[i]);
    for (const Argument& argument : steps[i].arguments) {
      for (const ValueId value : values_in(argument)) sensitive[value.index] = sensitive[value.index] || sensitive[i];
    }
  }
  return sensitive;
}

/// Ends a long run of views with a Map.
Lowered interrupt_views(ir::Graph& graph, Lowered value) {
  int views = 0;
  for (ir::NodeId id = value.node; graph[id].as<ir::View>() != nullptr; id = graph[id].operands[0]) ++views;
  if (views < kMostViewsInARow) return value;
  const ir::Node& last = graph[value.node];
  return {graph.intern({ir::Map{Function::identity}, {value.node}, last.shape, last.dtype, last.origin}),
          value.is_number};
}

Lowered lower_call(Progress& progress, const Step& step, const Extents& extents, bool is_sensitive) {
  progress.graph.set_origin(std::string(step.op->name));
  try {
    return interrupt_views(progress.graph, Call(progress, step, extents, is_sensitive).lower());
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", step.op->name, error.what()));
  } catch (ir::Constraint& constraint) {
    constraint.origin = step.op->name;
    throw;
  }
}

/// The values whose gradients are asked for.
std::set<int> find_differentiated(const std::vector<Step>& steps) {
  std::set<int> values;
  for (const Step& step : steps) {
    if (step.op != nullptr && step.op->differentiates) values.insert(std::get<ValueId>(step.arguments[1]).index);
  }
  return values;
}

/// Gives the latest value a node of its own, which no equal value shares and no view looks past.
void single_out(Progress& progress, const Description& description) {
  const auto index = static_cast<int>(progress.values.size()) - 1;
  Lowered& value = progress.values.back();
  if (value.slot < 0) {
    if (value.viewed && description.writes_in_place())
      throw UnsupportedError(
          "grad: in a chain that writes in place, ask for the gradient of an input, not of its view");
    const ir::Node node = progress.graph[value.node];
    value = {
        progress.graph.intern({ir::Route{index + 1}, {value.node, value.node}, node.shape, node.dtype, node.origin}),
        value.is_number};
  }
  progress.differentiated[index] = value.node;
}

void check_output(const ir::GraphOutput& output, const TensorSpec& spec) {
  const std::string& name = output.name;
  if (ir::sizes_of(spec.shape()) != output.spec.shape) {
    throw InputError(fmt::format("the output '{}' has the shape {}, but was given {}", name,
                                 ir::format_list(output.spec.shape), ir::format_list(spec.shape())));
  }
  if (ir::may_overlap_itself(spec)) {
    throw InputError(fmt::format("the output '{}' must not overlap itself, got {}", name, fusechain::to_string(spec)));
  }
}

}  // namespace

void check_size(const Description& description) {
  if (const std::size_t parts = description.steps().size() + description.outputs().size(); parts > kMostParts) {
    throw UnsupportedError(fmt::format(
        "a program has at most {} inputs, operators and outputs, but the chain has {}; divide it", kMostParts, parts));
  }
}

ir::Graph lower(const Description& description, const Specs& inputs, const Specs& outputs) {
  check_names(description, inputs, outputs);
  std::vector<const TensorSpec*> given;
  std::vector<ir::Spec> specs;
  for (const ChainInput& input : description.inputs()) {
    given.push_back(input.is_scalar ? nullptr : &inputs.at(input.name));
    specs.emplace_back(input.is_scalar ? TensorSpec() : *given.back());
  }
  ir::Graph graph = lower(description, specs, bind_extents(description, given));
  for (ir::GraphOutput& output : graph.outputs) {
    const auto spec = outputs.find(output.name);
    if (spec == outputs.end()) continue;
    check_output(output, spec->second);
    output.spec = spec->second;
  }
  return graph;
}

ir::Graph lower(const Description& description, const std::vector<ir::Spec>& inputs, const Extents& extents) {
  Progress progress;
  ir::Graph& graph = progress.graph;
  std::vector<Lowered>& values = progress.values;
  const std::set<int> differentiated = find_differentiated(description.steps());
  graph.has_routes = description.keeps_routes || !differentiated.empty();
  const std::vector<bool> sensitive = find_sensitive(description.steps());
  for (const Step& step : description.steps()) {
    values.push_back(step.op != nullptr ? lower_call(progress, step, extents, sensitive[values.size()])
                                        : lower_input(progress, description, step.slot, inputs[step.slot]));
    if (differentiated.contains(static_cast<int>(values.size()) - 1)) single_out(progress, description);
  }
  for (const Output& output : description.outputs()) {
    const ir::NodeId node = progress.present(output.value).node;
    graph.outputs.push_back({output.name, node, ir::natural_spec(graph, node)});
  }
  graph.set_origin({});
  return graph.has_routes && !description.keeps_routes ? without_routes(graph) : std::move(graph);
}

}  // namespace fusechain::chain
