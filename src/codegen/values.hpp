// A kernel's values as fragments, in the stages and in the formulas of a main loop.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "codegen/text.hpp"

namespace fusechain::codegen {

/// What the kernel's parameters are called.
struct Parameters {
  std::map<plan::BufferId, std::string> pointers;
  std::map<int, std::string> scalars;  ///< by input slot
};

/// The structs that values refer to. Loads are numbered from 0.
std::string load_struct(const plan::Kernel& kernel, plan::ValueId load);
/// Of a Pad, a Position, a Confine or a Draw.
std::string value_struct(const plan::Kernel& kernel, plan::ValueId value);
std::string combiner_type(const plan::Reduction& reduction);
/// What a load or store takes for its memory, but for the offsets of an indirect one.
std::string data_of(const Parameters& parameters, const plan::Access& access);

/// Writes each value once, where it is first asked for.
class ValueWriter {
 public:
  ValueWriter(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule, const Parameters& parameters);

  /// Makes the value available as a fragment, and returns that fragment's name.
  std::string write(plan::ValueId id);
  /// As `data_of`, with what an indirect access adds.
  std::string data(const plan::Access& access, std::optional<plan::ValueId> added);
  /// Otherwise it becomes part of its users' expressions.
  [[nodiscard]] bool is_fragment(plan::ValueId id) const;

  void start_stage(int stage) { stage_ = stage; }
  /// What is written in a loop over chunks is forgotten after it.
  void enter_loop() { outside_ = written_; }
  void leave_loop() { written_ = std::exchange(outside_, std::nullopt).value(); }
  [[nodiscard]] std::string_view chunk() const { return outside_ ? "chunk" : "tile"; }

 private:
  /// A scalar expression.
  struct Expression {
    std::string text;
    bool is_operator = false;
  };

  void choose_inlined();
  std::string definition_of(plan::ValueId id);
  Expression expression_of(plan::ValueId id, std::vector<plan::ValueId>& fragments) const;

  Writer& out_;
  const plan::Kernel& kernel_;
  const plan::Schedule& schedule_;
  const Parameters& parameters_;
  const std::vector<std::uint32_t> stages_ = kernel_.stages_using();
  std::vector<bool> inlined_;
  std::vector<bool> written_ = std::vector<bool>(kernel_.values.size());
  std::optional<std::vector<bool>> outside_;
  int stage_ = 0;
};

}  // namespace fusechain::codegen
