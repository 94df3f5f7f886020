#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fusechain/program.hpp>

#include "api/memory_rules.hpp"
#include "api/services.hpp"
#include "api/signature.hpp"
#include "api/variants.hpp"
#include "process/lifetime.hpp"
#include "runtime/loaded_plan.hpp"

namespace fusechain::api {

/// Lowers `chain` for one spec per slot; null for a scalar, and for an output that takes its default.
ir::Graph lower_slots(const Chain& chain, const Signature& signature, std::span<const TensorSpec* const> specs);
/// Fills `by_slot` for `lower_slots`.
void arrange_specs(const Signature& signature, std::span<const NamedSpec> specs, std::span<const TensorSpec*> by_slot);

/// What a Program is. It is planned on construction, and compiled and loaded as far as calls need.
class Specialization {
 public:
  using Kernels = std::vector<std::shared_ptr<const jit::CompiledKernel>>;

  Specialization(std::shared_ptr<Services> services, Signature signature, const ir::Graph& graph, const Target& target);

  [[nodiscard]] const Signature& signature() const { return signature_; }
  [[nodiscard]] const std::vector<Slot>& slots() const { return slots_; }
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const Variants& variants() const { return variants_; }
  [[nodiscard]] CompileCounts compile_counts() const;

  /// Compiles the best plan. Costs nothing the second time.
  void compile_best();
  /// One kernel per source, compiled or fetched unless this program already holds it.
  Kernels kernels(const std::vector<codegen::Source>& sources);

  void prepare(Stream stream);
  void launch(std::span<const Argument> arguments, Stream stream, const Workspace& workspace);

 private:
  using LoadKey = std::pair<const runtime::Context*, bool>;  ///< the context, and whether the pointers are aligned

  const runtime::LoadedPlan& loaded(const runtime::Queue& queue, bool aligned);
  const runtime::LoadedPlan* find_loaded(const LoadKey& key);
  /// Null if `plan` does not fit the context.
  const runtime::LoadedPlan* load(const runtime::Queue& queue, const LoadKey& key, const plan::Plan& plan);

  std::shared_ptr<Services> services_;
  Signature signature_;
  std::vector<Slot> slots_;
  Target target_;
  Variants variants_;
  MemoryRules rules_;

  mutable process::Mutex kernels_mutex_;
  std::map<std::string, jit::KernelCache::Result> kernels_;  ///< by source
  std::atomic<bool> best_compiled_ = false;

  std::mutex loading_mutex_;  ///< held while loading, but not compiling; a warm launch never takes it
  std::mutex loaded_mutex_;
  std::map<LoadKey, std::shared_ptr<const runtime::LoadedPlan>> loaded_;
};

}  // namespace fusechain::api
