// The float64 reference on the CPU, for checking. It rounds only at a `cast`.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <fusechain/chain.hpp>
#include <fusechain/tensor_spec.hpp>

namespace fusechain {

/// A tensor in float64. `values` are in row-major order of the shape, whatever the spec's strides, and are not
/// rounded to its dtype.
struct HostTensor {
  TensorSpec spec;
  std::vector<double> values;
  /// For an integer dtype, the same values without rounding. An input may have these instead of `values`.
  std::vector<std::int64_t> integers{};
};

/// For `auto [spec, values] = tensor`.
template <std::size_t kMember, class Tensor>
auto&& get(Tensor&& tensor) requires std::same_as<std::remove_cvref_t<Tensor>, HostTensor> {
  if constexpr (kMember == 0) {
    return std::forward<Tensor>(tensor).spec;
  } else {
    return std::forward<Tensor>(tensor).values;
  }
}

/// What `evaluate` returns, by name. The specs are those that a program would have.
struct Evaluation {
  std::map<std::string, HostTensor> outputs;
  std::map<std::string, HostTensor> updated;  ///< the inputs that the chain changes in place
};

/// Computes every result of `chain`. An index that is out of range is an InputError with its value and position.
Evaluation evaluate(const Chain& chain, const std::map<std::string, HostTensor>& inputs,
                    const std::map<std::string, double>& scalars = {});

/// A tensor that is read where it lies, and only as far as needed.
struct HostView {
  /// Returns the element that lies `offset` elements after the first.
  using Reader = std::function<double(std::int64_t offset)>;

  TensorSpec spec;
  /// Host memory with the spec's dtype and strides, or a function that stands for it.
  std::variant<const void*, Reader> data;
};

/// Some elements of a result.
struct Sample {
  std::vector<std::int64_t> indices;  ///< ascending positions in row-major order of the shape
  std::vector<double> values;         ///< one for each index
};

/// Computes chosen elements of results that are too large to evaluate whole. The cost is that of the elements they
/// depend on, so ask for a normalised group in one call. A result is an output or an input updated in place; an output
/// hides an input of the same name.
class Evaluator {
 public:
  /// The element reads that `sample` spends unless told otherwise.
  static constexpr double kSampleWork = 4e8;

  /// The memory and readers behind `inputs` must outlive the evaluator, and hold the values from before any update.
  Evaluator(const Chain& chain, const std::map<std::string, HostView>& inputs,
            const std::map<std::string, double>& scalars = {});

  /// The names of the outputs, then those of the updated inputs.
  [[nodiscard]] std::vector<std::string> results() const;
  /// The dtype, shape and default strides of a result.
  [[nodiscard]] const TensorSpec& spec(std::string_view result) const;
  /// The elements of a result at `indices`, which are positions in row-major order of its shape.
  [[nodiscard]] std::vector<double> at(std::string_view result, std::span<const std::int64_t> indices) const;
  /// The same without rounding, for a result of an integer dtype.
  [[nodiscard]] std::vector<std::int64_t> integers_at(std::string_view result,
                                                      std::span<const std::int64_t> indices) const;
  /// The whole result if it has at most 2^22 elements and about `work` element reads suffice. Otherwise its first and
  /// last elements and seeded random ones, each with as much of the rows and columns through it as is cheap. One
  /// element is computed at any cost.
  [[nodiscard]] Sample sample(std::string_view result, double work = kSampleWork) const;
  /// Every result, as `evaluate` gives them.
  [[nodiscard]] Evaluation whole() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace fusechain

template <>
struct std::tuple_size<fusechain::HostTensor> : std::integral_constant<std::size_t, 2> {};
template <std::size_t kMember>
struct std::tuple_element<kMember, fusechain::HostTensor>
    : std::tuple_element<kMember, std::pair<fusechain::TensorSpec, std::vector<double>>> {};
