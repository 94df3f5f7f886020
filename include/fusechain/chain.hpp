#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace fusechain {

namespace detail {
struct ChainState;
struct ChainAccess;
}  // namespace detail

/// An input of a chain, or the result of an operator. It has no shape until the chain is specialised.
class Value {
 public:
  /// A placeholder to assign to. Using it is an error.
  Value() = default;

 private:
  friend struct detail::ChainAccess;

  std::shared_ptr<detail::ChainState> chain_;
  int index_ = 0;
};

/// A tensor that a chain reads, or a number passed at launch.
struct ChainInput {
  std::string name;
  bool is_scalar = false;

  friend bool operator==(const ChainInput&, const ChainInput&) = default;
};

/// A graph of operators without shapes. A copy is independent of the original, whose values it does not accept;
/// values follow a chain that is moved.
class Chain {
 public:
  /// A chain with no inputs and no outputs.
  Chain() = default;
  Chain(const Chain& other);
  Chain(Chain&&) noexcept = default;
  Chain& operator=(const Chain& other);
  Chain& operator=(Chain&&) noexcept = default;
  ~Chain() = default;

  /// Reads chain text. The inputs named in `scalars` are numbers passed at launch. An InputError gives the line and
  /// column.
  static Chain parse(std::string_view text, const std::vector<std::string>& scalars = {});

  /// The tensor input `name`, which the first call declares.
  Value input(std::string_view name);
  /// The number `name`, passed at launch instead of baked into the kernel. The first call declares it.
  Value scalar(std::string_view name);
  /// Makes `value` a result. An output may have the name of an input, but not that of another output.
  void output(std::string_view name, const Value& value);

  /// Lets dimension `dim` of a tensor input differ between calls without a compile for each value. `extent` is a name
  /// such as "batch", or a formula such as "past + 1" whose names other dimensions have.
  void mark_varying(std::string_view input, std::int64_t dim, std::string_view extent);
  /// Promises that a tensor input keeps its values while it keeps its address, until `refresh` is called. What follows
  /// from such inputs alone is then computed once.
  void mark_constant(std::string_view input);

  /// Tensors and scalars, used or not, in the order of declaration.
  [[nodiscard]] const std::vector<ChainInput>& inputs() const;
  /// The names of the outputs, in the order of declaration.
  [[nodiscard]] std::vector<std::string> outputs() const;
  /// The names of the inputs that are marked as constant, in the order of declaration.
  [[nodiscard]] std::vector<std::string> constants() const;
  /// Text that `parse` reads back as the same chain.
  [[nodiscard]] std::string to_string() const;

 private:
  friend struct detail::ChainAccess;

  std::shared_ptr<detail::ChainState> state_;  // null while the chain is empty
};

/// Text that `Chain::parse` reads back as the same chain.
inline std::string to_string(const Chain& chain) { return chain.to_string(); }

}  // namespace fusechain
