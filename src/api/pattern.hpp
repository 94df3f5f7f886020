#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fusechain/extent_range.hpp>

#include "chain/description.hpp"
#include "ir/fingerprint.hpp"

namespace fusechain::api {

/// One spec per slot; null for a scalar, and for an output that takes its default.
using SlotSpecs = std::span<const TensorSpec* const>;

/// The calls that may share a plan with a given one. It follows from that call alone, so that no result depends on
/// which calls came before. Without varying dimensions, they are the calls with the same specs.
class Pattern {
 public:
  /// Throws InputError if the specs contradict the chain's marks. It refers to both arguments.
  Pattern(const chain::Description& description, SlotSpecs specs);

  /// Equal for exactly those calls.
  [[nodiscard]] const std::string& key() const { return key_.bytes; }
  /// Keeps, of those calls, the ones that fall on the same side of the constraint as the given call.
  void obey(const ir::Constraint& constraint);
  /// Whether obeying it would change anything.
  [[nodiscard]] bool is_open_to(const ir::Constraint& constraint) const;
  /// The index of the one with the highest capacity, among those that have several values.
  [[nodiscard]] std::optional<int> largest_variable() const;

  /// The graph for all of them. Throws ir::Constraint.
  [[nodiscard]] ir::Graph lower() const;
  /// The values of its variables in the given call.
  [[nodiscard]] std::vector<std::int64_t> variables() const;
  [[nodiscard]] std::vector<ExtentInfo> extents() const;

 private:
  /// A named extent, or else a gap between the rows of a tensor.
  struct Unknown : ExtentInfo {
    bool may_align = true;
  };
  /// A dimension starts where the one before it in memory ends, and a gap later. If it overlaps that one, or in a
  /// tensor that is exact, the stride is just `fixed`.
  struct Stride {
    std::size_t dim;
    bool follows = false;
    std::int64_t fixed = 0;
    std::optional<int> gap{};
  };

  int add_unknown(std::int64_t value, ExtentRange range);
  void describe(std::size_t slot, unsigned marked_dims);
  void add_gap(Stride& stride, std::int64_t actual, std::int64_t gap, bool after_fixed_extents);
  [[nodiscard]] ir::Size size_of_unknown(int index) const;
  [[nodiscard]] ir::Spec spec_over(std::size_t slot, ir::Shape shape) const;

  const chain::Description& description_;
  SlotSpecs specs_;
  std::vector<Unknown> unknowns_;
  std::vector<std::vector<Stride>> strides_;  ///< by slot, fastest first
  ir::Fingerprint key_;
};

}  // namespace fusechain::api
