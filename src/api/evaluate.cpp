#include <fusechain/evaluate.hpp>

#include <algorithm>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "api/lower.hpp"
#include "chain/suggest.hpp"
#include "ir/elements.hpp"
#include "ir/interpreter.hpp"
#include "ir/sample.hpp"

namespace fusechain {
namespace {

using Scalars = std::map<std::string, double>;

struct NamedResult {
  std::string name;
  ir::NodeId node;
  TensorSpec spec;
};

ir::Source source_of(const std::string& name, const HostTensor& tensor) {
  const DType dtype = tensor.spec.dtype();
  const bool is_exact = is_integer(dtype) && !tensor.integers.empty();
  if (const auto count = is_exact ? std::ssize(tensor.integers) : std::ssize(tensor.values);
      count != tensor.spec.elements()) {
    throw InputError(fmt::format("the input '{}' is {} and needs {} values, got {}", name, to_string(tensor.spec),
                                 tensor.spec.elements(), count));
  }
  const auto rounded = [](std::int64_t integer) { return static_cast<double>(integer); };
  if (is_exact && !tensor.values.empty() && !std::ranges::equal(tensor.integers, tensor.values, {}, rounded))
    throw InputError(fmt::format("the input '{}' has 'values' and 'integers' that differ; clear one of them", name));
  const ir::Shape shape = ir::sizes_of(tensor.spec.shape());
  return is_exact ? ir::dense_source(shape, tensor.integers, dtype) : ir::dense_source(shape, tensor.values, dtype);
}

ir::Source source_of(const std::string& name, const HostView& view) {
  ir::Source source{view.spec.strides().to_vector(), nullptr};
  if (const auto* memory = std::get_if<const void*>(&view.data); memory != nullptr && *memory != nullptr) {
    source.read = [dtype = view.spec.dtype(), data = *memory](const ir::Line& offsets, ir::Element* out) {
      ir::load_elements(dtype, data, offsets.start, offsets.step, offsets.count, out);
    };
  } else if (const auto* reader = std::get_if<HostView::Reader>(&view.data); reader != nullptr && *reader) {
    source.read = [dtype = view.spec.dtype(), read = *reader](const ir::Line& offsets, ir::Element* out) {
      for (std::int64_t i = 0; i < offsets.count; ++i)
        out[i] = ir::element_of(dtype, read(offsets.start + i * offsets.step));
    };
  } else if (view.spec.elements() > 0) {
    throw InputError(fmt::format("the data of the input '{}' is null", name));
  }
  return source;
}

ir::Source scalar_source(const std::string& name, const Scalars& scalars) {
  const auto found = scalars.find(name);
  if (found == scalars.end())
    throw InputError(fmt::format("the chain reads the scalar '{}', which was not given", name));
  return {{}, [value = ir::Element(found->second)](const ir::Line& offsets, ir::Element* out) {
            std::fill_n(out, offsets.count, value);
          }};
}

/// A lowered chain with its inputs.
struct Problem {
  template <class Tensor>
  Problem(const Chain& chain, const std::map<std::string, Tensor>& inputs, const Scalars& scalars) {
    std::vector<std::string_view> scalar_names;
    for (const ChainInput& input : chain.inputs()) {
      if (input.is_scalar) scalar_names.push_back(input.name);
    }
    for (const auto& [name, value] : scalars) {
      if (std::find(scalar_names.begin(), scalar_names.end(), name) == scalar_names.end()) {
        throw InputError(
            fmt::format("the chain has no scalar '{}'{}", name, chain::suggest_or_list(name, scalar_names)));
      }
    }
    chain::Specs specs;
    for (const auto& [name, tensor] : inputs) specs.emplace(name, tensor.spec);
    graph = api::lower(chain, specs);

    for (const ir::GraphInput& input : graph.inputs) {
      sources.push_back(input.is_scalar ? scalar_source(input.name, scalars)
                                        : source_of(input.name, inputs.at(input.name)));
    }
    for (const auto& [name, node, spec] : graph.outputs) results.push_back({name, node, spec.exact()});
    for (const ir::Update& update : graph.updates) {
      const ir::GraphInput& input = graph.inputs[static_cast<std::size_t>(update.slot)];
      results.push_back({input.name, update.node, input.spec.exact()});
    }
  }

  [[nodiscard]] Evaluation whole() const {
    std::vector<ir::NodeId> nodes;
    for (const NamedResult& result : results) nodes.push_back(result.node);
    std::vector<ir::Results> values = ir::interpret(graph, sources, nodes);

    Evaluation evaluation;
    for (std::size_t i = 0; i < values.size(); ++i) {
      auto& tensors = i < graph.outputs.size() ? evaluation.outputs : evaluation.updated;
      tensors[results[i].name] = {results[i].spec, std::move(values[i].values), std::move(values[i].integers)};
    }
    return evaluation;
  }

  ir::Graph graph;
  std::vector<ir::Source> sources;
  std::vector<NamedResult> results;  ///< the outputs, then the updated inputs
};

}  // namespace

Evaluation evaluate(const Chain& chain, const std::map<std::string, HostTensor>& inputs, const Scalars& scalars) {
  return Problem(chain, inputs, scalars).whole();
}

struct Evaluator::State {
  Problem problem;

  [[nodiscard]] const NamedResult& find(std::string_view name) const {
    std::vector<std::string_view> names;
    for (const NamedResult& result : problem.results) {
      if (result.name == name) return result;
      names.push_back(result.name);
    }
    throw InputError(fmt::format("the chain has no result '{}'{}", name, chain::suggest_or_list(name, names)));
  }

  [[nodiscard]] ir::Results at(std::string_view result, std::span<const std::int64_t> indices) const {
    const NamedResult& found = find(result);
    const std::int64_t elements = found.spec.elements();
    for (const std::int64_t index : indices) {
      if (index < 0 || index >= elements) {
        throw InputError(fmt::format("'{}' has {} elements, so it has no index {}", result, elements, index));
      }
    }
    return ir::interpret_at(problem.graph, problem.sources, found.node, indices);
  }
};

Evaluator::Evaluator(const Chain& chain, const std::map<std::string, HostView>& inputs, const Scalars& scalars)
    : state_(std::make_shared<State>(State{{chain, inputs, scalars}})) {}

std::vector<std::string> Evaluator::results() const {
  std::vector<std::string> names;
  for (const NamedResult& result : state_->problem.results) names.push_back(result.name);
  return names;
}

const TensorSpec& Evaluator::spec(std::string_view result) const { return state_->find(result).spec; }

std::vector<double> Evaluator::at(std::string_view result, std::span<const std::int64_t> indices) const {
  return state_->at(result, indices).values;
}

std::vector<std::int64_t> Evaluator::integers_at(std::string_view result, std::span<const std::int64_t> indices) const {
  if (!is_integer(spec(result).dtype()))
    throw InputError(fmt::format("'{}' is {}, so it has no integers", result, to_string(spec(result))));
  return state_->at(result, indices).integers;
}

Evaluation Evaluator::whole() const { return state_->problem.whole(); }

Sample Evaluator::sample(std::string_view result, double work) const {
  std::vector<std::int64_t> indices = ir::choose_sample(state_->problem.graph, state_->find(result).node, work);
  std::vector<double> values = at(result, indices);
  return {std::move(indices), std::move(values)};
}

}  // namespace fusechain
