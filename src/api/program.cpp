#include <fusechain/program.hpp>

#include <utility>

#include "api/explain.hpp"
#include "api/specialization.hpp"
#include "runtime/inline_array.hpp"

namespace fusechain {
namespace {

std::vector<std::string> compiled_texts(api::Specialization& program, std::string jit::CompiledKernel::*field) {
  std::vector<std::string> texts;
  for (const auto& kernel : program.kernels(api::sources_of(program.variants().best())))
    texts.push_back(*kernel.*field);
  return texts;
}

}  // namespace

Program::Program(std::shared_ptr<api::Specialization> specialization) : specialization_(std::move(specialization)) {}

void Program::launch(List<Binding> bindings, Stream stream, Workspace workspace) const {
  const api::Signature& signature = specialization_->signature();
  runtime::InlineArray<const Binding*> by_slot(signature.size());
  signature.arrange_all(bindings, by_slot.span());
  runtime::InlineArray<Argument> arguments(signature.size());
  for (std::size_t slot = 0; slot < signature.size(); ++slot) arguments[slot] = by_slot[slot]->argument;
  specialization_->launch(arguments.span(), stream, workspace);
}

void Program::launch_by_slot(List<Argument> arguments, Stream stream, Workspace workspace) const {
  specialization_->launch(arguments, stream, workspace);
}

void Program::prepare(Stream stream) const { specialization_->prepare(stream); }

void Program::compile_fallbacks() const {
  std::vector<codegen::Source> sources;
  for (const plan::Plan& plan : specialization_->variants().all()) {
    for (codegen::Source& source : api::sources_of(plan)) sources.push_back(std::move(source));
  }
  specialization_->kernels(sources);
}

const std::vector<Slot>& Program::slots() const { return specialization_->slots(); }

std::size_t Program::slot(std::string_view name) const { return specialization_->signature().find(name); }

const TensorSpec& Program::spec(std::string_view name) const { return slots()[slot(name)].spec; }

std::vector<NamedSpec> Program::outputs() const {
  std::vector<NamedSpec> outputs;
  for (const Slot& slot : slots()) {
    if (slot.kind == Slot::Kind::output) outputs.push_back({slot.name, slot.spec});
  }
  return outputs;
}

std::size_t Program::workspace_bytes() const { return specialization_->variants().workspace_bytes(); }

const Target& Program::target() const { return specialization_->target(); }

std::vector<LaunchInfo> Program::launches() const {
  std::vector<LaunchInfo> launches;
  for (const plan::Launch* launch : api::launches_of(specialization_->variants().best()))
    launches.push_back(launch->report());
  return launches;
}

std::vector<std::string> Program::sources() const {
  std::vector<std::string> texts;
  for (codegen::Source& source : api::sources_of(specialization_->variants().best()))
    texts.push_back(std::move(source.text));
  return texts;
}

std::vector<std::string> Program::ptx() const { return compiled_texts(*specialization_, &jit::CompiledKernel::ptx); }

std::vector<std::string> Program::compile_logs() const {
  return compiled_texts(*specialization_, &jit::CompiledKernel::log);
}

std::string Program::explain(bool verbose) const {
  return api::explain(launches(), target(), workspace_bytes(), verbose);
}

CompileCounts Program::compile_counts() const { return specialization_->compile_counts(); }

}  // namespace fusechain
