// What one launch computes, over one list of axes. Views are gone: each has become the strides of an access.
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.hpp"
#include "plan/kernel/affine.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {

// NOLINTBEGIN(modernize-use-nullptr): clang-tidy 14 takes the 0 in a defaulted <=> for a pointer

/// A buffer as an array of elements.
struct Array {
  BufferId buffer = 0;
  DType dtype = f32;
  Size elements;
  bool aligned = true;       ///< whether it starts at a multiple of 16 bytes
  bool is_constant = false;  ///< then a copy of it has to be made only once

  friend std::strong_ordering operator<=>(const Array&, const Array&) = default;
};

inline Array add_workspace_buffer(std::vector<Buffer>& buffers, DType dtype, const Size& elements) {
  buffers.push_back({.bytes = static_cast<std::size_t>(elements.at_capacity()) * size_of(dtype), .dtype = dtype});
  return {static_cast<BufferId>(buffers.size()) - 1, dtype, elements, true};
}

/// Where a load finds a concatenation from `start` on.
struct Segment {
  Size start;
  Array array;
  Affine offset;
  friend std::strong_ordering operator<=>(const Segment&, const Segment&) = default;
};

/// Outside its bounds, a load gives zero and a store does nothing.
struct Access {
  Array array;
  Affine offset;
  Bounds bounds;
  /// Those after the first, which is the above. They have its dtype, and `seam` is the position that picks one.
  std::vector<Segment> pieces{};
  Affine seam{};
  /// An indirect access adds a value to its offset: a multiple of this, which varies over those axes.
  std::int64_t indirect_unit = 0;
  AxisSet indirect_axes = 0;

  [[nodiscard]] bool is_indirect() const { return indirect_unit != 0; }
  /// Whether one array and one affine offset are all there is to it.
  [[nodiscard]] bool is_plain() const { return pieces.empty() && !is_indirect(); }
  /// Its pieces with the first.
  [[nodiscard]] std::vector<Segment> all_pieces() const;
  /// The axes along which its address changes.
  [[nodiscard]] AxisSet moves() const { return offset.varies() | seam.varies() | indirect_axes; }
  [[nodiscard]] AxisSet varies() const { return moves() | plan::varies(bounds); }
  /// For estimates: the offset if its indices were in order.
  [[nodiscard]] Affine typical_offset(const Axes& axes) const;
  friend std::strong_ordering operator<=>(const Access&, const Access&) = default;
};

/// A position in `Kernel::values`. Operands always come before their users.
using ValueId = int;

/// If it is indirect, its operand is what it adds.
struct Load {
  Access access;
  friend std::strong_ordering operator<=>(const Load&, const Load&) = default;
};

struct Literal {
  std::int64_t bits;  ///< of a float, or the integer itself
  DType type = f32;
  [[nodiscard]] float real() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
  friend std::strong_ordering operator<=>(const Literal&, const Literal&) = default;
};

/// The graph's scalar input `slot`.
struct Scalar {
  int slot;
  friend std::strong_ordering operator<=>(const Scalar&, const Scalar&) = default;
};

/// A size that varies, as a float.
struct Count {
  Size size;
  friend std::strong_ordering operator<=>(const Count&, const Count&) = default;
};

/// An integer that follows from the coordinates.
struct Position {
  Affine position;
  DType type = int32;
  friend std::strong_ordering operator<=>(const Position&, const Position&) = default;
};

/// The operand as an index from 0 to `extent` - 1. Unless it is trusted, one that is out of range stops the kernel.
/// Outside the bounds it stands for no element, and gives zero.
struct Confine {
  Bounds bounds;
  Size extent;
  ir::IndexRange range = ir::IndexRange::checked;
  friend std::strong_ordering operator<=>(const Confine&, const Confine&) = default;
};

/// `Function::uniform` of a seed and an offset, for elements that are numbered as an array's. A run of them shares one
/// block of the generator.
struct Draw {
  Access numbers;
  friend std::strong_ordering operator<=>(const Draw&, const Draw&) = default;
};

struct Apply {
  ir::Function function;
  DType dtype = f32;  ///< what `round_to` rounds to, or an integer result wraps to
  friend std::strong_ordering operator<=>(const Apply&, const Apply&) = default;
};

/// One of the two words that a float32 factor becomes for a split product. Only ever stored.
struct SplitWord {
  bool cross;
  friend std::strong_ordering operator<=>(const SplitWord&, const SplitWord&) = default;
};

/// The operand within the bounds, and `fill` outside them.
struct Pad {
  Bounds bounds;
  Literal fill;
  friend std::strong_ordering operator<=>(const Pad&, const Pad&) = default;
};

/// A finished statistic of `Kernel::reductions[reduction]`.
struct Result {
  int reduction;
  ir::Statistic statistic;
  friend std::strong_ordering operator<=>(const Result&, const Result&) = default;
};

/// The statistic of `Kernel::reductions[reduction]`, which is a scan, over its operand's elements so far. It needs no
/// further stage.
struct Prefix {
  int reduction;
  ir::Statistic statistic;
  friend std::strong_ordering operator<=>(const Prefix&, const Prefix&) = default;
};

/// What the main loop holds: its sums, of which a product has only the first part, or the source of a prologue.
struct Accumulator {
  ir::Attend::Part part = ir::Attend::Part::weighted;
  DType type = f32;
  int sibling = 0;  ///< 0 for the product itself
  friend std::strong_ordering operator<=>(const Accumulator&, const Accumulator&) = default;
};

using Operation = std::variant<Load, Literal, Scalar, Count, Position, Confine, Draw, Apply, SplitWord, Pad, Result,
                               Prefix, Accumulator>;

struct Value {
  Operation operation;
  std::vector<ValueId> operands;
  AxisSet varies = 0;
  /// How many reductions must finish, one after another, before it is known.
  int stage = 0;
  DType type = f32;  ///< or int32 or int64

  template <class Op>
  [[nodiscard]] const Op* as() const {
    return std::get_if<Op>(&operation);
  }
  friend std::strong_ordering operator<=>(const Value&, const Value&) = default;
};

/// Where each block leaves the state of a reduction that the next launch finishes.
struct Partials {
  Access first;  ///< the first field of the first block's state
  std::int64_t part_stride = 0;
  std::int64_t field_stride = 0;
  friend std::strong_ordering operator<=>(const Partials&, const Partials&) = default;
};

struct Reduction {
  ir::Combiner combiner = ir::Combiner::sum;
  /// The values to summarise, or with `of_partials` the fields of states to merge.
  std::vector<ValueId> operands;
  bool of_partials = false;
  AxisSet reduced = 0;
  AxisSet kept = 0;
  Bounds bounds;
  int stage = 0;
  /// Whether it ends in partials instead of a Result. The planner places them once the schedule says how many.
  bool is_split = false;
  Partials partials;
  /// Of a scan, the reduced axes in the order that it takes them, fastest first.
  std::vector<int> order;
  DType type = f32;  ///< of the fields of its state

  [[nodiscard]] bool is_scan() const { return !order.empty(); }
  [[nodiscard]] int state_bytes() const { return field_count(combiner) * size_of(type); }
  friend std::strong_ordering operator<=>(const Reduction&, const Reduction&) = default;
};

struct Store {
  Access access;
  ValueId value = 0;
  std::optional<ValueId> added{};  ///< to its offset, if it is indirect
  friend std::strong_ordering operator<=>(const Store&, const Store&) = default;
};

/// How an access moves through one dimension of the tensor that it reads.
struct Sweep {
  Affine position;
  Size extent = 1;
  Size stride;
  friend std::strong_ordering operator<=>(const Sweep&, const Sweep&) = default;
};

/// Terms that are (`code` + `plus`) * `scale`, for integer codes from `least` on.
struct Codes {
  ValueId code = 0;
  int least = 0;
  int plus = 0;
  std::optional<ValueId> scale;
  friend std::strong_ordering operator<=>(const Codes&, const Codes&) = default;
};

/// How the main loop computes one operand of a product. That operand's access is then the formula's largest load, which
/// the formula knows as the Accumulator.
struct Prologue {
  int operand = 0;
  std::vector<Value> values;
  ValueId result = 0;
  std::optional<Codes> codes{};  ///< a cheaper way to the result
  friend std::strong_ordering operator<=>(const Prologue&, const Prologue&) = default;
};

/// The sum over the `depth` axes of a * b. No value varies over those axes.
struct Product {
  Access a;
  Access b;
  AxisSet depth = 0;
  MatmulMode mode = MatmulMode::split;
  /// `a` by dimension, which tells what positions and taps share one. Its offset alone does not.
  std::vector<Sweep> sweeps;
  std::optional<Prologue> prologue{};
  /// Further products of `a`, whose second operands have the strides and the alignment of `b`.
  std::vector<Access> siblings{};

  /// What the tensor cores take.
  [[nodiscard]] DType dtype() const { return (prologue && prologue->operand == 0 ? b : a).array.dtype; }
  [[nodiscard]] int element_bytes() const { return size_of(dtype()); }
  /// Only float32 operands have a mode.
  [[nodiscard]] bool is(MatmulMode wanted) const { return dtype() == f32 && mode == wanted; }
  friend std::strong_ordering operator<=>(const Product&, const Product&) = default;
};

/// What becomes of a product of a query and a key, as formulas whose operand is the Accumulator. Without a
/// softmax, `logit` and `weight` are the weights of the first sums and of any second, and what is hidden is zero.
struct Scores {
  std::vector<Value> values;
  ValueId logit = 0;
  Literal scale{};                  ///< positive; the logits lack this factor
  std::optional<ValueId> weight{};  ///< of a value, where the Accumulator is the exponential
  /// Conditions that do not depend on the product. Where the first holds, the logit is minus infinity. Where the second
  /// does not, the shorter formula gives it.
  std::optional<ValueId> is_hidden{};
  std::optional<ValueId> is_masked{};
  std::optional<ValueId> clear_logit{};
  std::optional<ValueId> clear_weight{};
  friend std::strong_ordering operator<=>(const Scores&, const Scores&) = default;
};

/// Of an operand of attention.
enum class Role : std::uint8_t { queries, keys, values, partners };
inline constexpr std::array kRoles = {Role::queries, Role::keys, Role::values, Role::partners};
constexpr bool has_rows(Role operand) { return operand == Role::queries || operand == Role::partners; }

/// See ir::Attend. The lists have the fastest axis first, and each operand's rows are adjacent elements.
struct Attention {
  Access queries;
  Access keys;
  Access values;
  Access partners;             ///< unused with one product
  std::vector<int> head_axes;  ///< the parts first
  std::vector<int> row_axes;   ///< where queries are few, with those of the heads that share their keys
  std::vector<int> key_axes;
  std::vector<int> depth_axes;
  std::vector<int> column_axes;
  int parts = 1;
  MatmulMode mode = MatmulMode::split;
  ir::Attend::Kind kind = ir::Attend::Kind::softmax;
  Scores scores{};

  [[nodiscard]] bool has_softmax() const { return kind == ir::Attend::Kind::softmax; }
  /// How many products come before the formulas, and how many after.
  [[nodiscard]] int products() const { return kind >= ir::Attend::Kind::keys ? 2 : 1; }
  [[nodiscard]] int sums() const { return kind == ir::Attend::Kind::both ? 2 : 1; }
  /// All but that of the queries and keys are as wide as the columns.
  [[nodiscard]] int products_over_columns() const { return products() - 1 + sums(); }
  [[nodiscard]] std::span<const Role> roles() const { return std::span(kRoles).first(2 + products()); }
  [[nodiscard]] const Access& access(Role operand) const {
    return *std::array{&queries, &keys, &values, &partners}[static_cast<int>(operand)];
  }
  /// Those along which an operand has its rows, and the elements of one.
  [[nodiscard]] const std::vector<int>& line_axes(Role operand) const {
    return has_rows(operand) ? row_axes : key_axes;
  }
  [[nodiscard]] const std::vector<int>& element_axes(Role operand) const {
    return operand >= Role::values ? column_axes : depth_axes;
  }
  [[nodiscard]] DType dtype() const { return queries.array.dtype; }
  friend std::strong_ordering operator<=>(const Attention&, const Attention&) = default;
};

/// Bounds the code for each element that a main loop holds, which is unrolled over a thread's whole share of a tile.
inline constexpr int kMostTileInstructions = 160;
/// The rows of several heads share a tile only if one holds them all.
inline constexpr int kMostPackedRows = 128;

struct Kernel {
  Axes axes;
  std::optional<Product> product;
  std::optional<Attention> attention;
  std::vector<Value> values;
  std::vector<Reduction> reductions;
  std::vector<Store> stores;

  /// Appends a value, working out what it varies over, its stage and its type.
  ValueId add(Operation operation, std::vector<ValueId> operands = {});
  /// Drops the values that no store or reduction needs, and renumbers the rest.
  void prune();
  /// Makes all but the stores see the value of `stores[store]` as that store rounds it.
  void round_as_stored(int store);

  /// Every function of its axes, but for its sweeps and partials.
  std::vector<Affine*> positions();

  [[nodiscard]] bool has_main_loop() const { return product || attention; }
  /// What its main loop reads.
  [[nodiscard]] std::vector<const Access*> factors() const;
  /// Its values, then those of its main loop's formulas.
  [[nodiscard]] std::vector<const Value*> all_values() const;
  /// The axes that values may vary over.
  [[nodiscard]] AxisSet value_axes() const;
  /// The product of the extents of these axes, and the same at capacity.
  [[nodiscard]] Size extent_of(const std::vector<int>& list) const { return extent_over(axes, set_of(list)); }
  [[nodiscard]] std::int64_t capacity_of(const std::vector<int>& list) const { return point_count(axes, set_of(list)); }
  /// Those that it needs at launch.
  [[nodiscard]] std::set<ir::Variable> variables() const;
  [[nodiscard]] int stage_of(const Store& store) const;
  [[nodiscard]] int stage_count() const;
  [[nodiscard]] bool has_scan() const;
  /// Its loads, those of its main loop's formulas too, and then its stores.
  [[nodiscard]] std::vector<const Access*> accesses() const;
  /// The size of the memory that `access` touches, at capacity.
  [[nodiscard]] std::int64_t bytes(const Access& access) const;
  /// The same, for all its loads and stores.
  [[nodiscard]] std::int64_t accessed_bytes() const;
  /// For each value, whether a reduction depends on it.
  [[nodiscard]] std::vector<bool> summarised() const;
  /// For each value, a bit for every stage whose stores or reductions need it.
  [[nodiscard]] std::vector<std::uint32_t> stages_using() const;
  friend std::strong_ordering operator<=>(const Kernel&, const Kernel&) = default;
};

// NOLINTEND(modernize-use-nullptr)

/// The kernel without what no schedule depends on: which buffers, literals and scalars it has.
Kernel structure_of(Kernel kernel);

/// A kernel, as yet empty, over these of another's axes.
Kernel kernel_over(const Kernel& other, AxisSet axes);

/// Makes one of two axes that a product and everything after it treat as one, such as the rows and columns of a 1 x 1
/// convolution, so that a tile can run across the ends of the faster.
/// The slower axis of each pair is left with an extent of 1. A kernel without a product stays as it is.
void join_axes(Kernel& kernel);

}  // namespace fusechain::plan
