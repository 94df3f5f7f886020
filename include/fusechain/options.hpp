// The arguments and option aggregates of the operators. Names and defaults are PyTorch's.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <fusechain/chain.hpp>
#include <fusechain/matmul_mode.hpp>
#include <fusechain/tensor_spec.hpp>

namespace fusechain {

/// A value, a number or, where an argument is optional, nothing: `{}` or `std::nullopt`.
struct Operand {
  Operand() = default;
  Operand(std::nullopt_t /*none*/) {}
  Operand(Value value) : held(std::move(value)) {}
  Operand(const std::optional<Value>& value) {
    if (value) held = *value;
  }
  template <class Number>
  Operand(Number number) requires std::is_arithmetic_v<Number> : held(static_cast<double>(number)) {
    if constexpr (std::is_integral_v<Number>) {
      if (std::in_range<std::int64_t>(+number)) integer = static_cast<std::int64_t>(number);
    }
  }

  std::variant<std::monostate, Value, double> held;
  std::optional<std::int64_t> integer;  ///< the number without rounding, if it was given as an integer
};

/// One integer or several: dimensions, extents, or a size for each spatial dimension.
struct IntList {
  IntList() = default;
  template <std::integral Integer>
  IntList(Integer value) : values{static_cast<std::int64_t>(value)} {}
  IntList(std::initializer_list<std::int64_t> list) : values(list) {}
  template <std::integral Integer>
  IntList(const std::vector<Integer>& list) : values(list.begin(), list.end()) {}
  IntList(const Dims& dims) : values(dims.to_vector()) {}
  /// Where an operator takes sizes: formulas of the chain's varying extents, such as "batch, length, 12, 64".
  IntList(const char* sizes) : formulas(sizes) {}

  std::vector<std::int64_t> values;
  std::string formulas;
};

/// The padding of a convolution: one size, one for each spatial dimension, "same" or "valid".
struct Padding {
  template <std::convertible_to<IntList> Sizes>
  Padding(const Sizes& sizes) : held(IntList(sizes)) {}
  Padding(std::initializer_list<std::int64_t> sizes) : held(IntList(sizes)) {}
  Padding(const char* name) : held(std::string(name)) {}
  Padding(std::string name) : held(std::move(name)) {}

  std::variant<IntList, std::string> held;
};

namespace detail {

/// As an aggregate's first member, admits only designated initialisers, so that `sum(x, {0, 1})` is a list of dims.
class ByName {
  [[maybe_unused]] bool not_an_aggregate_ = true;
};

}  // namespace detail

/// Options of `add` and `sub`.
struct AddOptions {
  Operand alpha = 1;  ///< multiplies the second operand
};

/// Options of `clamp`.
struct ClampOptions {
  detail::ByName by_name{};
  Operand min{};
  Operand max{};
};

/// Options of `leaky_relu`.
struct LeakyReluOptions {
  Operand negative_slope = 0.01;
};

/// Options of `elu`.
struct EluOptions {
  Operand alpha = 1;
};

/// Options of `gelu`.
struct GeluOptions {
  std::string approximate = "none";  ///< or "tanh"
};

/// Options of `softplus`.
struct SoftplusOptions {
  Operand beta = 1;
  Operand threshold = 20;
};

/// Options of `hardtanh`.
struct HardtanhOptions {
  Operand min_val = -1;
  Operand max_val = 1;
};

/// Options of `instance_norm`. A tensor is given here or by position, not both.
struct InstanceNormOptions {
  detail::ByName by_name{};
  Operand running_mean{};
  Operand running_var{};
  Operand weight{};
  Operand bias{};
  bool use_input_stats = true;
  Operand momentum = 0.1;
  Operand eps = 1e-5;
};

/// Options of `batch_norm`. A tensor is given here or by position, not both.
struct BatchNormOptions {
  detail::ByName by_name{};
  Operand running_mean{};
  Operand running_var{};
  Operand weight{};
  Operand bias{};
  bool training = false;
  Operand momentum = 0.1;
  Operand eps = 1e-5;
};

/// Options of `layer_norm` and `group_norm`. A tensor is given here or by position, not both.
struct NormOptions {
  detail::ByName by_name{};
  Operand weight{};
  Operand bias{};
  Operand eps = 1e-5;
};

/// Options of `rms_norm`. The weight is given here or by position, not both.
struct RmsNormOptions {
  detail::ByName by_name{};
  Operand weight{};
  Operand eps{};  ///< by default float32's epsilon, whatever the dtype
};

/// Options of `normalize`.
struct NormalizeOptions {
  double p = 2;
  IntList dim = 1;
  Operand eps = 1e-12;
};

/// Options of `softmax` and `log_softmax`.
struct SoftmaxOptions {
  detail::ByName by_name{};
  std::optional<std::int64_t> dim{};
  std::optional<DType> dtype{};  ///< casts the input first
};

/// Options of the reductions. The dimensions are given here or by position; without any, all are reduced.
struct ReduceOptions {
  detail::ByName by_name{};
  IntList dim{};
  bool keepdim = false;
  std::optional<DType> dtype{};  ///< casts the input first; only `sum`, `mean` and `prod` take it
};

/// Options of `var` and `std`. The dimensions are given here or by position; without any, all are reduced.
struct VarianceOptions {
  detail::ByName by_name{};
  IntList dim{};
  double correction = 1;
  bool keepdim = false;
};

/// Options of `cumsum` and `cumprod`.
struct ScanOptions {
  detail::ByName by_name{};
  std::optional<DType> dtype{};  ///< casts the input first
};

/// Options of `mse_loss`. A reduction is "mean", "sum" or "none".
struct LossOptions {
  detail::ByName by_name{};
  std::string reduction = "mean";
};

/// Options of `smooth_l1_loss`.
struct SmoothL1LossOptions {
  detail::ByName by_name{};
  std::string reduction = "mean";
  double beta = 1;
};

/// Options of `kl_div`.
struct KlDivOptions {
  detail::ByName by_name{};
  std::string reduction = "mean";  ///< or "batchmean", which divides the sum by the input's first extent
  bool log_target = false;
};

/// Options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyOptions {
  detail::ByName by_name{};
  Operand weight{};
  std::string reduction = "mean";
  Operand pos_weight{};
};

/// Options of `triplet_margin_loss`.
struct TripletMarginLossOptions {
  detail::ByName by_name{};
  Operand margin = 1.0;
  double p = 2;
  Operand eps = 1e-6;
  bool swap = false;
  std::string reduction = "mean";
};

/// Options of `nll_loss`.
struct NllLossOptions {
  detail::ByName by_name{};
  Operand weight{};  ///< of each class
  std::int64_t ignore_index = -100;
  std::string reduction = "mean";
};

/// Options of `cross_entropy`.
struct CrossEntropyOptions {
  detail::ByName by_name{};
  Operand weight{};  ///< of each class
  std::int64_t ignore_index = -100;
  std::string reduction = "mean";
  double label_smoothing = 0;
};

/// Options of `divide`.
struct DivOptions {
  detail::ByName by_name{};
  std::optional<std::string> rounding_mode{};  ///< "trunc" or "floor"
};

/// Options of `arange`.
struct ArangeOptions {
  detail::ByName by_name{};
  std::optional<DType> dtype{};  ///< by default int64 if the limits and the step are integers, and else f32
};

/// The part of one dimension that `slice` and `slice_scatter` take, as in Python.
struct SliceOptions {
  detail::ByName by_name{};
  std::int64_t dim = 0;
  IntList start{};
  IntList end{};
  std::int64_t step = 1;
};

/// Options of `pad_with`.
struct PadOptions {
  detail::ByName by_name{};
  std::string mode = "constant";  ///< or "reflect", "replicate" or "circular"
  double value = 0;
};

/// Options of `interpolate`, which needs `size` or `scale_factor`.
struct InterpolateOptions {
  detail::ByName by_name{};
  IntList size{};
  std::vector<double> scale_factor{};  ///< one, or one for each spatial dimension
  std::string mode = "nearest";        ///< or "nearest-exact", "linear", "bilinear", "trilinear" or "area"
  std::optional<bool> align_corners{};
  bool recompute_scale_factor = false;
};

/// Options of the dropouts. The same seed and offset give the same choices.
struct DropoutOptions {
  detail::ByName by_name{};
  Operand p = 0.5;
  bool training = true;
  Operand seed{};    ///< an integer, or an int64 value without dimensions; training needs it
  Operand offset{};  ///< the same; by default the number of the chain's earlier draws
};

/// Options of the max pools.
struct MaxPoolOptions {
  detail::ByName by_name{};
  IntList stride{};  ///< by default the kernel size
  IntList padding = 0;
  IntList dilation = 1;
  bool ceil_mode = false;
};

/// Options of the average pools.
struct AvgPoolOptions {
  detail::ByName by_name{};
  IntList stride{};  ///< by default the kernel size
  IntList padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override{};
};

/// Options of `linear` and `matmul`.
struct ProductOptions {
  std::optional<MatmulMode> mode{};  ///< by default the runtime's
};

/// Options of `scaled_mm`.
struct ScaledMmOptions {
  detail::ByName by_name{};
  std::optional<Value> bias{};
  std::optional<DType> dtype{};  ///< by default f32
};

/// Options of `scaled_dot_product_attention`.
struct AttentionOptions {
  detail::ByName by_name{};
  std::optional<Value> attn_mask{};  ///< true where a query sees a key, or else what is added to its score
  Operand dropout_p = 0.0;
  bool is_causal = false;   ///< query i sees the keys up to i
  Operand scale{};          ///< by default one over the root of the head size
  bool enable_gqa = false;  ///< neighbouring heads of the query may share one of the key and of the value
  Operand seed{};           ///< as for dropout
  Operand offset{};
  std::optional<MatmulMode> mode{};
};

/// Options of the convolutions.
struct ConvOptions {
  detail::ByName by_name{};
  IntList stride = 1;
  Padding padding = 0;
  IntList dilation = 1;
  std::int64_t groups = 1;
  std::optional<MatmulMode> mode{};  ///< by default the runtime's
};

/// Options of the transposed convolutions.
struct ConvTransposeOptions {
  detail::ByName by_name{};
  IntList stride = 1;
  IntList padding = 0;
  IntList output_padding = 0;
  std::int64_t groups = 1;
  IntList dilation = 1;
  std::optional<MatmulMode> mode{};  ///< by default the runtime's
};

/// Options of `flatten`.
struct FlattenOptions {
  std::int64_t start_dim = 0;
  std::int64_t end_dim = -1;
};

}  // namespace fusechain
