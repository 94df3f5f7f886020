// The operators. Each means what PyTorch's function of the same name means; shapes are checked when the chain is
// specialised or evaluated.
//
// g++ 12 lets `{.dim = 1}` initialise a list. Where a list and an aggregate compete for one position, the overload with
// the list is therefore a template, which loses the tie.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <fusechain/chain.hpp>
#include <fusechain/options.hpp>
#include <fusechain/tensor_spec.hpp>

namespace fusechain {

// Arithmetic. Operands broadcast, and a number may stand for either.

/// a + alpha * b.
Value add(const Operand& a, const Operand& b, const AddOptions& options = {});
/// a - alpha * b.
Value sub(const Operand& a, const Operand& b, const AddOptions& options = {});
/// a * b.
Value mul(const Operand& a, const Operand& b);
/// a / b.
Value div(const Operand& a, const Operand& b);
/// The same with a rounding mode, which is `div` in chain text.
Value divide(const Operand& a, const Operand& b, const DivOptions& options);
/// a / b, rounded down.
Value floor_divide(const Operand& a, const Operand& b);
/// What that leaves, which has the sign of b.
Value remainder(const Operand& a, const Operand& b);
/// What rounding towards zero leaves, which has the sign of a.
Value fmod(const Operand& a, const Operand& b);
/// The bit operations of integers. The first four take masks too.
Value bitwise_not(const Value& x);
Value bitwise_and(const Operand& a, const Operand& b);
Value bitwise_or(const Operand& a, const Operand& b);
Value bitwise_xor(const Operand& a, const Operand& b);
Value bitwise_left_shift(const Operand& a, const Operand& b);
Value bitwise_right_shift(const Operand& a, const Operand& b);
/// a to the power b.
Value pow(const Operand& a, const Operand& b);
/// The smaller operand, or NaN if either is.
Value minimum(const Operand& a, const Operand& b);
/// The larger operand, or NaN if either is.
Value maximum(const Operand& a, const Operand& b);
/// The mask a < b.
Value lt(const Operand& a, const Operand& b);
/// The mask a <= b.
Value le(const Operand& a, const Operand& b);
/// The mask a > b.
Value gt(const Operand& a, const Operand& b);
/// The mask a >= b.
Value ge(const Operand& a, const Operand& b);
/// The mask a == b.
Value eq(const Operand& a, const Operand& b);
/// The mask a != b.
Value ne(const Operand& a, const Operand& b);
/// -x.
Value neg(const Value& x);
/// |x|.
Value abs(const Value& x);
/// The largest whole number that is at most x.
Value floor(const Value& x);
/// The smallest whole number that is at least x.
Value ceil(const Value& x);
/// The nearest whole number, and of two the even one.
Value round(const Value& x);
/// x without its fraction.
Value trunc(const Value& x);
/// x * x.
Value square(const Value& x);
/// The square root.
Value sqrt(const Value& x);
/// 1 / sqrt(x).
Value rsqrt(const Value& x);
/// 1 / x.
Value reciprocal(const Value& x);
/// e to the power x.
Value exp(const Value& x);
/// 2 to the power x.
Value exp2(const Value& x);
/// exp(x) - 1, accurate near zero.
Value expm1(const Value& x);
/// The natural logarithm.
Value log(const Value& x);
/// The logarithm to base 2.
Value log2(const Value& x);
/// The logarithm to base 10.
Value log10(const Value& x);
/// log(1 + x), accurate near zero.
Value log1p(const Value& x);
/// The error function.
Value erf(const Value& x);
/// The sine.
Value sin(const Value& x);
/// The cosine.
Value cos(const Value& x);
/// The tangent.
Value tan(const Value& x);
/// The angle of the point (b, a), from -pi to pi.
Value atan2(const Operand& a, const Operand& b);
/// The hyperbolic sine.
Value sinh(const Value& x);
/// The hyperbolic cosine.
Value cosh(const Value& x);
/// x limited to [min, max]. Either bound may be absent.
Value clamp(const Value& x, const Operand& min, const Operand& max = {});
Value clamp(const Value& x, const ClampOptions& options);
/// a where the mask `condition` is true, else b.
Value where(const Value& condition, const Operand& a, const Operand& b);
/// `value` where `mask` is true, else x.
Value masked_fill(const Value& x, const Value& mask, const Operand& value);
/// x rounded to `dtype`.
Value cast(const Value& x, DType dtype);

/// The operators above, spelt as in C++.
inline Value operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Value operator%(const Operand& a, const Operand& b) { return fusechain::remainder(a, b); }
inline Value operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Value operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Value operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline Value operator<<(const Value& a, const Operand& b) { return bitwise_left_shift(a, b); }
inline Value operator>>(const Value& a, const Operand& b) { return bitwise_right_shift(a, b); }
inline Value operator~(const Value& x) { return bitwise_not(x); }
inline Value operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline Value operator<=(const Operand& a, const Operand& b) { return le(a, b); }
inline Value operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline Value operator>=(const Operand& a, const Operand& b) { return ge(a, b); }
inline Value operator==(const Operand& a, const Operand& b) { return eq(a, b); }
inline Value operator!=(const Operand& a, const Operand& b) { return ne(a, b); }
inline Value operator-(const Value& x) { return neg(x); }
inline Value& operator+=(Value& a, const Operand& b) { return a = add(a, b); }
inline Value& operator-=(Value& a, const Operand& b) { return a = sub(a, b); }
inline Value& operator*=(Value& a, const Operand& b) { return a = mul(a, b); }
inline Value& operator/=(Value& a, const Operand& b) { return a = div(a, b); }

// Activations.

/// max(x, 0).
Value relu(const Value& x);
/// x limited to [0, 6].
Value relu6(const Value& x);
/// `elu` with the self-normalising constants.
Value selu(const Value& x);
/// x * sigmoid(x).
Value silu(const Value& x);
/// Another name for `silu`.
Value swish(const Value& x);
/// x * tanh(softplus(x)).
Value mish(const Value& x);
/// 1 / (1 + exp(-x)).
Value sigmoid(const Value& x);
/// The hyperbolic tangent.
Value tanh(const Value& x);
/// x / (1 + |x|).
Value softsign(const Value& x);
/// relu6(x + 3) / 6.
Value hardsigmoid(const Value& x);
/// x * hardsigmoid(x).
Value hardswish(const Value& x);
/// x where it is positive, else negative_slope * x.
Value leaky_relu(const Value& x, const LeakyReluOptions& options = {});
Value leaky_relu(const Value& x, const Operand& negative_slope);
/// x where it is positive, else alpha * (exp(x) - 1).
Value elu(const Value& x, const EluOptions& options = {});
Value elu(const Value& x, const Operand& alpha);
/// x times the normal distribution function of x, or its "tanh" approximation.
Value gelu(const Value& x, const GeluOptions& options = {});
Value gelu(const Value& x, const char* approximate);
/// log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold.
Value softplus(const Value& x, const SoftplusOptions& options = {});
Value softplus(const Value& x, const Operand& beta, const Operand& threshold = 20);
/// x limited to [min_val, max_val].
Value hardtanh(const Value& x, const HardtanhOptions& options = {});
Value hardtanh(const Value& x, const Operand& min_val, const Operand& max_val = 1);

// Norms. The result has the dtype of x, whatever that of the parameters.

/// Normalises each channel of each sample of [N, C, ...], or each row of a matrix.
Value instance_norm(const Value& x, const InstanceNormOptions& options = {});
Value instance_norm(const Value& x, const Operand& running_mean, const Operand& running_var,
                    const InstanceNormOptions& options = {});
Value instance_norm(const Value& x, const Operand& running_mean, const Operand& running_var, const Operand& weight,
                    const Operand& bias = {}, const InstanceNormOptions& options = {});
/// Normalises each channel of [N, C, ...]. Training updates the running statistics, if any, in place.
Value batch_norm(const Value& x, const BatchNormOptions& options = {});
Value batch_norm(const Value& x, const Operand& running_mean, const Operand& running_var,
                 const BatchNormOptions& options = {});
Value batch_norm(const Value& x, const Operand& running_mean, const Operand& running_var, const Operand& weight,
                 const Operand& bias = {}, const BatchNormOptions& options = {});
/// Normalises over the last dimensions, whose extents are `normalized_shape`.
Value layer_norm(const Value& x, const IntList& normalized_shape, const NormOptions& options = {});
Value layer_norm(const Value& x, const IntList& normalized_shape, const Operand& weight, const NormOptions& options);
Value layer_norm(const Value& x, const IntList& normalized_shape, const Operand& weight, const Operand& bias = {},
                 const NormOptions& options = {});
/// Normalises each group of channels of each sample of [N, C, ...].
Value group_norm(const Value& x, std::int64_t num_groups, const NormOptions& options = {});
Value group_norm(const Value& x, std::int64_t num_groups, const Operand& weight, const NormOptions& options);
Value group_norm(const Value& x, std::int64_t num_groups, const Operand& weight, const Operand& bias = {},
                 const NormOptions& options = {});
/// Divides by the root mean square over the last dimensions, whose extents are `normalized_shape`.
Value rms_norm(const Value& x, const IntList& normalized_shape, const RmsNormOptions& options = {});
Value rms_norm(const Value& x, const IntList& normalized_shape, const Operand& weight,
               const RmsNormOptions& options = {});
/// Divides by the p-norm over `dim`, or by eps if that is larger.
Value normalize(const Value& x, const NormalizeOptions& options = {});
Value normalize(const Value& x, double p, const IntList& dim = 1, const Operand& eps = 1e-12);
/// exp(x) divided by its sum over `dim`.
Value softmax(const Value& x, std::int64_t dim);
Value softmax(const Value& x, const SoftmaxOptions& options);
/// The logarithm of `softmax`.
Value log_softmax(const Value& x, std::int64_t dim);
Value log_softmax(const Value& x, const SoftmaxOptions& options);

// Reductions, over `dim` or else over every dimension.

/// The sum.
Value sum(const Value& x, const ReduceOptions& options = {});
Value sum(const Value& x, const IntList& dim, const ReduceOptions& options);
template <class = void>
Value sum(const Value& x, const IntList& dim, bool keepdim = false) {
  return sum(x, dim, ReduceOptions{.keepdim = keepdim});
}
/// The arithmetic mean.
Value mean(const Value& x, const ReduceOptions& options = {});
Value mean(const Value& x, const IntList& dim, const ReduceOptions& options);
template <class = void>
Value mean(const Value& x, const IntList& dim, bool keepdim = false) {
  return mean(x, dim, ReduceOptions{.keepdim = keepdim});
}
/// The product.
Value prod(const Value& x, const ReduceOptions& options = {});
Value prod(const Value& x, const IntList& dim, const ReduceOptions& options);
template <class = void>
Value prod(const Value& x, const IntList& dim, bool keepdim = false) {
  return prod(x, dim, ReduceOptions{.keepdim = keepdim});
}
/// Whether some element is not zero.
Value any(const Value& x, const ReduceOptions& options = {});
Value any(const Value& x, const IntList& dim, const ReduceOptions& options);
template <class = void>
Value any(const Value& x, const IntList& dim, bool keepdim = false) {
  return any(x, dim, ReduceOptions{.keepdim = keepdim});
}
/// Whether no element is zero.
Value all(const Value& x, const ReduceOptions& options = {});
Value all(const Value& x, const IntList& dim, const ReduceOptions& options);
template <class = void>
Value all(const Value& x, const IntList& dim, bool keepdim = false) {
  return all(x, dim, ReduceOptions{.keepdim = keepdim});
}
/// The largest element, or NaN if any is.
Value amax(const Value& x, const ReduceOptions& options = {});
Value amax(const Value& x, const IntList& dim, const ReduceOptions& options);
template <class = void>
Value amax(const Value& x, const IntList& dim, bool keepdim = false) {
  return amax(x, dim, ReduceOptions{.keepdim = keepdim});
}
/// The smallest element, or NaN if any is.
Value amin(const Value& x, const ReduceOptions& options = {});
Value amin(const Value& x, const IntList& dim, const ReduceOptions& options);
template <class = void>
Value amin(const Value& x, const IntList& dim, bool keepdim = false) {
  return amin(x, dim, ReduceOptions{.keepdim = keepdim});
}
/// log(sum(exp(x))), without overflow.
Value logsumexp(const Value& x, const ReduceOptions& options = {});
Value logsumexp(const Value& x, const IntList& dim, const ReduceOptions& options);
template <class = void>
Value logsumexp(const Value& x, const IntList& dim, bool keepdim = false) {
  return logsumexp(x, dim, ReduceOptions{.keepdim = keepdim});
}
/// The sum of squared deviations, divided by the count less the correction.
Value var(const Value& x, const VarianceOptions& options = {});
Value var(const Value& x, const IntList& dim, const VarianceOptions& options);
template <class = void>
Value var(const Value& x, const IntList& dim) {
  return fusechain::var(x, dim, VarianceOptions{});
}
/// The square root of `var`.
Value std(const Value& x, const VarianceOptions& options = {});
Value std(const Value& x, const IntList& dim, const VarianceOptions& options);
template <class = void>
Value std(const Value& x, const IntList& dim) {
  return fusechain::std(x, dim, VarianceOptions{});
}

struct ValuesAndIndices {
  Value values;
  Value indices;
};

/// The position of the first largest element, or of the first NaN. Without `dim` it counts in row-major order.
Value argmax(const Value& x, std::optional<std::int64_t> dim = std::nullopt, bool keepdim = false);
/// The same for the smallest.
Value argmin(const Value& x, std::optional<std::int64_t> dim = std::nullopt, bool keepdim = false);
/// `amax` and `argmax`.
ValuesAndIndices max(const Value& x, std::int64_t dim, bool keepdim = false);
/// `amin` and `argmin`.
ValuesAndIndices min(const Value& x, std::int64_t dim, bool keepdim = false);

// Scans along `dim`.

/// The sum of the elements up to each one.
Value cumsum(const Value& x, std::int64_t dim, const ScanOptions& options = {});
/// Their product.
Value cumprod(const Value& x, std::int64_t dim, const ScanOptions& options = {});
/// Their `logsumexp`.
Value logcumsumexp(const Value& x, std::int64_t dim);
/// The largest of them, and its last position.
ValuesAndIndices cummax(const Value& x, std::int64_t dim);
/// The same for the smallest.
ValuesAndIndices cummin(const Value& x, std::int64_t dim);

// Losses.

/// Minus the element of [N, C, ...] or [C] at each sample's class.
Value nll_loss(const Value& x, const Value& target, const NllLossOptions& options = {});
/// `nll_loss` of `log_softmax`. A floating target of the shape of x holds probabilities.
Value cross_entropy(const Value& x, const Value& target, const CrossEntropyOptions& options = {});
/// The squared difference.
Value mse_loss(const Value& x, const Value& target, const LossOptions& options = {});
/// The distance, rounded off to a parabola below `beta`.
Value smooth_l1_loss(const Value& x, const Value& target, const SmoothL1LossOptions& options = {});
/// The Kullback-Leibler divergence, where `x` holds logarithms.
Value kl_div(const Value& x, const Value& target, const KlDivOptions& options = {});
/// The cross entropy of `sigmoid(x)`, without overflow.
Value binary_cross_entropy_with_logits(const Value& x, const Value& target,
                                       const BinaryCrossEntropyOptions& options = {});
/// By how much `positive` fails to be a margin nearer to `anchor` than `negative` is, along the last dimension.
Value triplet_margin_loss(const Value& anchor, const Value& positive, const Value& negative,
                          const TripletMarginLossOptions& options = {});

// Pools over [N, C, spatial...] or [C, spatial...].

/// The largest element of each window.
Value max_pool1d(const Value& x, const IntList& kernel_size, const MaxPoolOptions& options = {});
template <class = void>
Value max_pool1d(const Value& x, const IntList& kernel_size, const IntList& stride, const IntList& padding = 0) {
  return max_pool1d(x, kernel_size, MaxPoolOptions{.stride = stride, .padding = padding});
}
Value max_pool2d(const Value& x, const IntList& kernel_size, const MaxPoolOptions& options = {});
template <class = void>
Value max_pool2d(const Value& x, const IntList& kernel_size, const IntList& stride, const IntList& padding = 0) {
  return max_pool2d(x, kernel_size, MaxPoolOptions{.stride = stride, .padding = padding});
}
Value max_pool3d(const Value& x, const IntList& kernel_size, const MaxPoolOptions& options = {});
template <class = void>
Value max_pool3d(const Value& x, const IntList& kernel_size, const IntList& stride, const IntList& padding = 0) {
  return max_pool3d(x, kernel_size, MaxPoolOptions{.stride = stride, .padding = padding});
}
/// The mean of each window.
Value avg_pool1d(const Value& x, const IntList& kernel_size, const AvgPoolOptions& options = {});
template <class = void>
Value avg_pool1d(const Value& x, const IntList& kernel_size, const IntList& stride, const IntList& padding = 0) {
  return avg_pool1d(x, kernel_size, AvgPoolOptions{.stride = stride, .padding = padding});
}
Value avg_pool2d(const Value& x, const IntList& kernel_size, const AvgPoolOptions& options = {});
template <class = void>
Value avg_pool2d(const Value& x, const IntList& kernel_size, const IntList& stride, const IntList& padding = 0) {
  return avg_pool2d(x, kernel_size, AvgPoolOptions{.stride = stride, .padding = padding});
}
Value avg_pool3d(const Value& x, const IntList& kernel_size, const AvgPoolOptions& options = {});
template <class = void>
Value avg_pool3d(const Value& x, const IntList& kernel_size, const IntList& stride, const IntList& padding = 0) {
  return avg_pool3d(x, kernel_size, AvgPoolOptions{.stride = stride, .padding = padding});
}
/// The mean, or the largest element, of windows that cover the input and give `output_size`.
Value adaptive_avg_pool1d(const Value& x, const IntList& output_size);
Value adaptive_avg_pool2d(const Value& x, const IntList& output_size);
Value adaptive_avg_pool3d(const Value& x, const IntList& output_size);
Value adaptive_max_pool1d(const Value& x, const IntList& output_size);
Value adaptive_max_pool2d(const Value& x, const IntList& output_size);
Value adaptive_max_pool3d(const Value& x, const IntList& output_size);
/// [N, C, spatial...] at another size.
Value interpolate(const Value& x, const InterpolateOptions& options);

// Products. Both operands have one dtype.

/// x times the transpose of `weight` [out, in], plus `bias`.
Value linear(const Value& x, const Value& weight, const ProductOptions& options = {});
Value linear(const Value& x, const Value& weight, const Operand& bias, const ProductOptions& options = {});
/// The matrix product, with leading dimensions broadcast as a batch.
Value matmul(const Value& a, const Value& b, const ProductOptions& options = {});
/// The product of two matrices of 8-bit floats, times their scales: one each, or [rows, 1] and [1, columns].
Value scaled_mm(const Value& a, const Value& b, const Operand& scale_a, const Operand& scale_b,
                const ScaledMmOptions& options = {});
/// softmax(query * key^T * scale) * value, for [..., queries, size], [..., keys, size] and [..., keys, columns]. A
/// query that sees no key gives zeros.
Value scaled_dot_product_attention(const Value& query, const Value& key, const Value& value,
                                   const AttentionOptions& options = {});
/// Convolves [N, C, spatial...] or [C, spatial...] with `weight` [out, C / groups, kernel...].
Value conv1d(const Value& x, const Value& weight, const ConvOptions& options = {});
Value conv1d(const Value& x, const Value& weight, const Operand& bias, const ConvOptions& options = {});
Value conv2d(const Value& x, const Value& weight, const ConvOptions& options = {});
Value conv2d(const Value& x, const Value& weight, const Operand& bias, const ConvOptions& options = {});
Value conv3d(const Value& x, const Value& weight, const ConvOptions& options = {});
Value conv3d(const Value& x, const Value& weight, const Operand& bias, const ConvOptions& options = {});
/// The transposed convolution, with `weight` [C, out / groups, kernel...].
Value conv_transpose1d(const Value& x, const Value& weight, const ConvTransposeOptions& options = {});
Value conv_transpose1d(const Value& x, const Value& weight, const Operand& bias,
                       const ConvTransposeOptions& options = {});
Value conv_transpose2d(const Value& x, const Value& weight, const ConvTransposeOptions& options = {});
Value conv_transpose2d(const Value& x, const Value& weight, const Operand& bias,
                       const ConvTransposeOptions& options = {});
Value conv_transpose3d(const Value& x, const Value& weight, const ConvTransposeOptions& options = {});
Value conv_transpose3d(const Value& x, const Value& weight, const Operand& bias,
                       const ConvTransposeOptions& options = {});

// Views. A negative dimension counts from the end.

/// The same elements in another shape, of which one extent may be -1.
Value reshape(const Value& x, const IntList& shape);
/// Merges the dimensions from `start_dim` to `end_dim`.
Value flatten(const Value& x, const FlattenOptions& options = {});
Value flatten(const Value& x, std::int64_t start_dim, std::int64_t end_dim = -1);
/// Splits `dim` into `sizes`, of which one may be -1.
Value unflatten(const Value& x, std::int64_t dim, const IntList& sizes);
/// Reorders the dimensions: the result's dimension d is `dims[d]`.
Value permute(const Value& x, const IntList& dims);
/// Swaps two dimensions.
Value transpose(const Value& x, std::int64_t dim0, std::int64_t dim1);
/// Drops the dimensions of extent 1, or only those among `dim`.
Value squeeze(const Value& x);
Value squeeze(const Value& x, const IntList& dim);
/// Inserts a dimension of extent 1.
Value unsqueeze(const Value& x, std::int64_t dim);
/// Repeats along new leading dimensions and those of extent 1. A size of -1 keeps the extent.
Value expand(const Value& x, const IntList& size);
/// `length` positions of `dim`, from `start` on.
Value narrow(const Value& x, std::int64_t dim, std::int64_t start, std::int64_t length);
Value narrow(const Value& x, std::int64_t dim, const IntList& start, const IntList& length);
/// One position of `dim`, which it drops.
Value select(const Value& x, std::int64_t dim, const IntList& index);
/// `start:end:step` of one dimension.
Value slice(const Value& x, const SliceOptions& options);
/// Equal pieces, of which the last may be shorter. It is an error if the extent gives fewer.
std::vector<Value> chunk(const Value& x, std::int64_t chunks, std::int64_t dim = 0);
/// Pieces of these sizes, which add up to the extent.
std::vector<Value> split(const Value& x, const IntList& sizes, std::int64_t dim = 0);

// Rearrangements.

/// Reverses `dims`.
Value flip(const Value& x, const IntList& dims);
/// Moves the elements along `dims`, or else in row-major order, and brings those that leave back at the start.
Value roll(const Value& x, const IntList& shifts, const IntList& dims = {});
/// Joins along `dim`.
Value cat(const std::vector<Value>& tensors, std::int64_t dim = 0);
/// Joins along a new dimension.
Value stack(const std::vector<Value>& tensors, std::int64_t dim = 0);
/// Surrounds `x` with `value`. `pad` has the amounts before and after the last dimension, then those of the one before
/// it, and so on. A negative amount crops.
Value pad(const Value& x, const IntList& pad, double value = 0);
/// The same in any mode, which is `pad` in chain text.
Value pad_with(const Value& x, const IntList& pad, const PadOptions& options);

// Indices. One that is out of range stops the kernel as a failed assertion does. Only `index` and `index_put` take
// negative ones.

/// A number, or a formula of the chain's varying extents such as "past + length".
struct Limit {
  template <class Number>
  Limit(Number value) requires std::is_arithmetic_v<Number> : number(value) {}
  Limit(const char* text) : formula(text) {}

  Operand number;
  std::string formula;
};

/// start, start + step, ..., short of `end`.
Value arange(Chain& chain, const Limit& end, const ArangeOptions& options = {});
Value arange(Chain& chain, const Limit& start, const Limit& end, const Limit& step = 1,
             const ArangeOptions& options = {});
/// Zeroes what lies above, or below, a diagonal of the last two dimensions.
Value tril(const Value& x, const IntList& diagonal = 0);
Value triu(const Value& x, const IntList& diagonal = 0);
/// A further dimension, with 1 at each index and 0 elsewhere.
Value one_hot(const Value& indices, const IntList& num_classes);
/// The row of `weight` for each index.
Value embedding(const Value& indices, const Value& weight);
/// For each element of `index`, that of x in the same place, but at that position of `dim`.
Value gather(const Value& x, std::int64_t dim, const Value& index);
/// The positions of `dim` that the vector `index` lists.
Value index_select(const Value& x, std::int64_t dim, const Value& index);
/// x[i, :, j] is `index(x, {i, std::nullopt, j})`.
Value index(const Value& x, const std::vector<std::optional<Value>>& indices);

// Writes. Each returns the new value of x. Those whose names end in an underscore also store it, and touch no other
// element, so x must be an input or a view of one. Of several values for one place, any may stay.

/// Every element.
// NOLINTNEXTLINE(*-identifier-naming)
Value copy_(const Value& x, const Operand& src);
/// What `slice` reads.
Value slice_scatter(const Value& x, const Value& src, const SliceOptions& options);
/// What `index_select` reads.
Value index_copy(const Value& x, std::int64_t dim, const Value& index, const Value& source);
// NOLINTNEXTLINE(*-identifier-naming)
Value index_copy_(const Value& x, std::int64_t dim, const Value& index, const Value& source);
/// What `index` reads.
Value index_put(const Value& x, const std::vector<std::optional<Value>>& indices, const Operand& values);
// NOLINTNEXTLINE(*-identifier-naming)
Value index_put_(const Value& x, const std::vector<std::optional<Value>>& indices, const Operand& values);
/// What `gather` reads.
Value scatter(const Value& x, std::int64_t dim, const Value& index, const Operand& src);
// NOLINTNEXTLINE(*-identifier-naming)
Value scatter_(const Value& x, std::int64_t dim, const Value& index, const Operand& src);

// Random numbers.

/// Uniform in [0, 1). See `DropoutOptions` for the seed and the offset.
Value rand(Chain& chain, const IntList& size, const Operand& seed, const Operand& offset = {});
/// Zeroes each element with probability p, and scales the others by 1 / (1 - p).
Value dropout(const Value& x, const DropoutOptions& options);
/// The same for whole channels.
Value dropout1d(const Value& x, const DropoutOptions& options);
Value dropout2d(const Value& x, const DropoutOptions& options);
Value dropout3d(const Value& x, const DropoutOptions& options);

// Gradients.

/// What `dy`, the gradient at y, makes of that at x, which is any earlier value. A y of one element needs no `dy`.
Value grad(const Value& y, const Value& x, const std::optional<Value>& dy = {});
/// The same for several results at once.
Value grad(const std::vector<Value>& y, const Value& x, const std::vector<Value>& dy);
/// x, through which no gradient passes.
Value detach(const Value& x);

}  // namespace fusechain
