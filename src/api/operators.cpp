// The C++ functions of the operators that compute. Those that index are in index_operators.cpp.
#include <fusechain/operators.hpp>

#include "api/record.hpp"
#include "ir/function.hpp"

namespace fusechain {
namespace {

using api::Named;
using api::record;

Named named(const AddOptions& o) { return {{"alpha", o.alpha}}; }
Named named(const ClampOptions& o) { return {{"min", o.min}, {"max", o.max}}; }
Named named(const LeakyReluOptions& o) { return {{"negative_slope", o.negative_slope}}; }
Named named(const EluOptions& o) { return {{"alpha", o.alpha}}; }
Named named(const GeluOptions& o) { return {{"approximate", o.approximate}}; }
Named named(const SoftplusOptions& o) { return {{"beta", o.beta}, {"threshold", o.threshold}}; }
Named named(const HardtanhOptions& o) { return {{"min_val", o.min_val}, {"max_val", o.max_val}}; }
Named named(const InstanceNormOptions& o) {
  return {
      {"running_mean", o.running_mean},       {"running_var", o.running_var}, {"weight", o.weight}, {"bias", o.bias},
      {"use_input_stats", o.use_input_stats}, {"momentum", o.momentum},       {"eps", o.eps}};
}
Named named(const BatchNormOptions& o) {
  return {{"running_mean", o.running_mean}, {"running_var", o.running_var}, {"weight", o.weight}, {"bias", o.bias},
          {"training", o.training},         {"momentum", o.momentum},       {"eps", o.eps}};
}
Named named(const NormOptions& o) { return {{"weight", o.weight}, {"bias", o.bias}, {"eps", o.eps}}; }
Named named(const RmsNormOptions& o) { return {{"weight", o.weight}, {"eps", o.eps}}; }
Named named(const NormalizeOptions& o) { return {{"p", o.p}, {"dim", o.dim}, {"eps", o.eps}}; }
Named named(const SoftmaxOptions& o) { return {{"dim", o.dim}, {"dtype", o.dtype}}; }
Named named(const ReduceOptions& o) { return {{"dim", o.dim}, {"keepdim", o.keepdim}, {"dtype", o.dtype}}; }
Named named(const VarianceOptions& o) { return {{"dim", o.dim}, {"correction", o.correction}, {"keepdim", o.keepdim}}; }
Named named(const ScanOptions& o) { return {{"dtype", o.dtype}}; }
Named named(const LossOptions& o) { return {{"reduction", o.reduction}}; }
Named named(const SmoothL1LossOptions& o) { return {{"reduction", o.reduction}, {"beta", o.beta}}; }
Named named(const KlDivOptions& o) { return {{"reduction", o.reduction}, {"log_target", o.log_target}}; }
Named named(const BinaryCrossEntropyOptions& o) {
  return {{"weight", o.weight}, {"reduction", o.reduction}, {"pos_weight", o.pos_weight}};
}
Named named(const TripletMarginLossOptions& o) {
  return {{"margin", o.margin}, {"p", o.p}, {"eps", o.eps}, {"swap", o.swap}, {"reduction", o.reduction}};
}
Named named(const MaxPoolOptions& o) {
  return {{"stride", o.stride}, {"padding", o.padding}, {"dilation", o.dilation}, {"ceil_mode", o.ceil_mode}};
}
Named named(const AvgPoolOptions& o) {
  return {{"stride", o.stride},
          {"padding", o.padding},
          {"ceil_mode", o.ceil_mode},
          {"count_include_pad", o.count_include_pad},
          {"divisor_override", o.divisor_override}};
}
Named named(const ProductOptions& o) { return {{"mode", o.mode}}; }
Named named(const ConvOptions& o) {
  return {
      {"stride", o.stride}, {"padding", o.padding}, {"dilation", o.dilation}, {"groups", o.groups}, {"mode", o.mode}};
}
Named named(const ConvTransposeOptions& o) {
  return {{"stride", o.stride}, {"padding", o.padding},   {"output_padding", o.output_padding},
          {"groups", o.groups}, {"dilation", o.dilation}, {"mode", o.mode}};
}
Named named(const FlattenOptions& o) { return {{"start_dim", o.start_dim}, {"end_dim", o.end_dim}}; }

}  // namespace

#define FUSECHAIN_DEFINE_1(name) \
  Value name(const Value& x) { return record(#name, {x}); }
#define FUSECHAIN_DEFINE_2(name) \
  Value name(const Operand& a, const Operand& b) { return record(#name, {a, b}); }
#define FUSECHAIN_DEFINE(name, arity, ...) FUSECHAIN_DEFINE_##arity(name)
FUSECHAIN_OPERATOR_FUNCTIONS(FUSECHAIN_DEFINE)

Value add(const Operand& a, const Operand& b, const AddOptions& options) {
  return record("add", {a, b}, named(options));
}
Value sub(const Operand& a, const Operand& b, const AddOptions& options) {
  return record("sub", {a, b}, named(options));
}
Value mul(const Operand& a, const Operand& b) { return record("mul", {a, b}); }
Value div(const Operand& a, const Operand& b) { return record("div", {a, b}); }
Value divide(const Operand& a, const Operand& b, const DivOptions& options) {
  return record("div", {a, b}, {{"rounding_mode", options.rounding_mode}});
}
FUSECHAIN_DEFINE_2(floor_divide)
FUSECHAIN_DEFINE_2(remainder)
FUSECHAIN_DEFINE_2(fmod)
FUSECHAIN_DEFINE_2(bitwise_and)
FUSECHAIN_DEFINE_2(bitwise_or)
FUSECHAIN_DEFINE_2(bitwise_xor)
FUSECHAIN_DEFINE_2(bitwise_left_shift)
FUSECHAIN_DEFINE_2(bitwise_right_shift)
FUSECHAIN_DEFINE_1(bitwise_not)
Value pow(const Operand& a, const Operand& b) { return record("pow", {a, b}); }
Value minimum(const Operand& a, const Operand& b) { return record("minimum", {a, b}); }
Value maximum(const Operand& a, const Operand& b) { return record("maximum", {a, b}); }
Value lt(const Operand& a, const Operand& b) { return record("lt", {a, b}); }
Value le(const Operand& a, const Operand& b) { return record("le", {a, b}); }
Value gt(const Operand& a, const Operand& b) { return record("gt", {a, b}); }
Value ge(const Operand& a, const Operand& b) { return record("ge", {a, b}); }
Value eq(const Operand& a, const Operand& b) { return record("eq", {a, b}); }
Value ne(const Operand& a, const Operand& b) { return record("ne", {a, b}); }
Value square(const Value& x) { return record("square", {x}); }
Value reciprocal(const Value& x) { return record("reciprocal", {x}); }
Value clamp(const Value& x, const Operand& min, const Operand& max) { return record("clamp", {x, min, max}); }
Value clamp(const Value& x, const ClampOptions& options) { return record("clamp", {x}, named(options)); }
Value where(const Value& condition, const Operand& a, const Operand& b) { return record("where", {condition, a, b}); }
Value masked_fill(const Value& x, const Value& mask, const Operand& value) {
  return record("masked_fill", {x, mask, value});
}
Value cast(const Value& x, DType dtype) { return record("cast", {x, dtype}); }
Value relu(const Value& x) { return record("relu", {x}); }
Value relu6(const Value& x) { return record("relu6", {x}); }
Value selu(const Value& x) { return record("selu", {x}); }
Value silu(const Value& x) { return record("silu", {x}); }
Value swish(const Value& x) { return record("swish", {x}); }
Value mish(const Value& x) { return record("mish", {x}); }
Value softsign(const Value& x) { return record("softsign", {x}); }
Value hardsigmoid(const Value& x) { return record("hardsigmoid", {x}); }
Value hardswish(const Value& x) { return record("hardswish", {x}); }
Value leaky_relu(const Value& x, const LeakyReluOptions& options) { return record("leaky_relu", {x}, named(options)); }
Value leaky_relu(const Value& x, const Operand& negative_slope) { return record("leaky_relu", {x, negative_slope}); }
Value elu(const Value& x, const EluOptions& options) { return record("elu", {x}, named(options)); }
Value elu(const Value& x, const Operand& alpha) { return record("elu", {x, alpha}); }
Value gelu(const Value& x, const GeluOptions& options) { return record("gelu", {x}, named(options)); }
Value gelu(const Value& x, const char* approximate) { return record("gelu", {x, approximate}); }
Value softplus(const Value& x, const SoftplusOptions& options) { return record("softplus", {x}, named(options)); }
Value softplus(const Value& x, const Operand& beta, const Operand& threshold) {
  return record("softplus", {x, beta, threshold});
}
Value hardtanh(const Value& x, const HardtanhOptions& options) { return record("hardtanh", {x}, named(options)); }
Value hardtanh(const Value& x, const Operand& min_val, const Operand& max_val) {
  return record("hardtanh", {x, min_val, max_val});
}
Value instance_norm(const Value& x, const InstanceNormOptions& options) {
  return record("instance_norm", {x}, named(options));
}
Value instance_norm(const Value& x, const Operand& running_mean, const Operand& running_var,
                    const InstanceNormOptions& options) {
  return record("instance_norm", {x, running_mean, running_var}, named(options));
}
Value instance_norm(const Value& x, const Operand& running_mean, const Operand& running_var, const Operand& weight,
                    const Operand& bias, const InstanceNormOptions& options) {
  return record("instance_norm", {x, running_mean, running_var, weight, bias}, named(options));
}
Value batch_norm(const Value& x, const BatchNormOptions& options) { return record("batch_norm", {x}, named(options)); }
Value batch_norm(const Value& x, const Operand& running_mean, const Operand& running_var,
                 const BatchNormOptions& options) {
  return record("batch_norm", {x, running_mean, running_var}, named(options));
}
Value batch_norm(const Value& x, const Operand& running_mean, const Operand& running_var, const Operand& weight,
                 const Operand& bias, const BatchNormOptions& options) {
  return record("batch_norm", {x, running_mean, running_var, weight, bias}, named(options));
}
Value layer_norm(const Value& x, const IntList& normalized_shape, const NormOptions& options) {
  return record("layer_norm", {x, normalized_shape}, named(options));
}
Value layer_norm(const Value& x, const IntList& normalized_shape, const Operand& weight, const NormOptions& options) {
  return record("layer_norm", {x, normalized_shape, weight}, named(options));
}
Value layer_norm(const Value& x, const IntList& normalized_shape, const Operand& weight, const Operand& bias,
                 const NormOptions& options) {
  return record("layer_norm", {x, normalized_shape, weight, bias}, named(options));
}
Value group_norm(const Value& x, std::int64_t num_groups, const NormOptions& options) {
  return record("group_norm", {x, num_groups}, named(options));
}
Value group_norm(const Value& x, std::int64_t num_groups, const Operand& weight, const NormOptions& options) {
  return record("group_norm", {x, num_groups, weight}, named(options));
}
Value group_norm(const Value& x, std::int64_t num_groups, const Operand& weight, const Operand& bias,
                 const NormOptions& options) {
  return record("group_norm", {x, num_groups, weight, bias}, named(options));
}
Value rms_norm(const Value& x, const IntList& normalized_shape, const RmsNormOptions& options) {
  return record("rms_norm", {x, normalized_shape}, named(options));
}
Value rms_norm(const Value& x, const IntList& normalized_shape, const Operand& weight, const RmsNormOptions& options) {
  return record("rms_norm", {x, normalized_shape, weight}, named(options));
}
Value normalize(const Value& x, const NormalizeOptions& options) { return record("normalize", {x}, named(options)); }
Value normalize(const Value& x, double p, const IntList& dim, const Operand& eps) {
  return record("normalize", {x, p, dim, eps});
}
Value softmax(const Value& x, std::int64_t dim) { return record("softmax", {x, dim}); }
Value softmax(const Value& x, const SoftmaxOptions& options) { return record("softmax", {x}, named(options)); }
Value log_softmax(const Value& x, std::int64_t dim) { return record("log_softmax", {x, dim}); }
Value log_softmax(const Value& x, const SoftmaxOptions& options) { return record("log_softmax", {x}, named(options)); }
Value sum(const Value& x, const ReduceOptions& options) { return record("sum", {x}, named(options)); }
Value sum(const Value& x, const IntList& dim, const ReduceOptions& options) {
  return record("sum", {x, dim}, named(options));
}
Value mean(const Value& x, const ReduceOptions& options) { return record("mean", {x}, named(options)); }
Value mean(const Value& x, const IntList& dim, const ReduceOptions& options) {
  return record("mean", {x, dim}, named(options));
}
Value prod(const Value& x, const ReduceOptions& options) { return record("prod", {x}, named(options)); }
Value prod(const Value& x, const IntList& dim, const ReduceOptions& options) {
  return record("prod", {x, dim}, named(options));
}
Value any(const Value& x, const ReduceOptions& options) { return record("any", {x}, named(options)); }
Value any(const Value& x, const IntList& dim, const ReduceOptions& options) {
  return record("any", {x, dim}, named(options));
}
Value all(const Value& x, const ReduceOptions& options) { return record("all", {x}, named(options)); }
Value all(const Value& x, const IntList& dim, const ReduceOptions& options) {
  return record("all", {x, dim}, named(options));
}
Value amax(const Value& x, const ReduceOptions& options) { return record("amax", {x}, named(options)); }
Value amax(const Value& x, const IntList& dim, const ReduceOptions& options) {
  return record("amax", {x, dim}, named(options));
}
Value amin(const Value& x, const ReduceOptions& options) { return record("amin", {x}, named(options)); }
Value amin(const Value& x, const IntList& dim, const ReduceOptions& options) {
  return record("amin", {x, dim}, named(options));
}
Value logsumexp(const Value& x, const ReduceOptions& options) { return record("logsumexp", {x}, named(options)); }
Value logsumexp(const Value& x, const IntList& dim, const ReduceOptions& options) {
  return record("logsumexp", {x, dim}, named(options));
}
Value var(const Value& x, const VarianceOptions& options) { return record("var", {x}, named(options)); }
Value var(const Value& x, const IntList& dim, const VarianceOptions& options) {
  return record("var", {x, dim}, named(options));
}
Value std(const Value& x, const VarianceOptions& options) { return record("std", {x}, named(options)); }
Value std(const Value& x, const IntList& dim, const VarianceOptions& options) {
  return record("std", {x, dim}, named(options));
}
Value cumsum(const Value& x, std::int64_t dim, const ScanOptions& options) {
  return record("cumsum", {x, dim}, named(options));
}
Value cumprod(const Value& x, std::int64_t dim, const ScanOptions& options) {
  return record("cumprod", {x, dim}, named(options));
}
Value logcumsumexp(const Value& x, std::int64_t dim) { return record("logcumsumexp", {x, dim}); }
Value nll_loss(const Value& x, const Value& target, const NllLossOptions& options) {
  return record("nll_loss", {x, target, options.weight, options.ignore_index, options.reduction});
}
Value cross_entropy(const Value& x, const Value& target, const CrossEntropyOptions& options) {
  return record("cross_entropy",
                {x, target, options.weight, options.ignore_index, options.reduction, options.label_smoothing});
}
Value mse_loss(const Value& x, const Value& target, const LossOptions& options) {
  return record("mse_loss", {x, target}, named(options));
}
Value smooth_l1_loss(const Value& x, const Value& target, const SmoothL1LossOptions& options) {
  return record("smooth_l1_loss", {x, target}, named(options));
}
Value kl_div(const Value& x, const Value& target, const KlDivOptions& options) {
  return record("kl_div", {x, target}, named(options));
}
Value binary_cross_entropy_with_logits(const Value& x, const Value& target, const BinaryCrossEntropyOptions& options) {
  return record("binary_cross_entropy_with_logits", {x, target}, named(options));
}
Value triplet_margin_loss(const Value& anchor, const Value& positive, const Value& negative,
                          const TripletMarginLossOptions& options) {
  return record("triplet_margin_loss", {anchor, positive, negative}, named(options));
}
Value max_pool1d(const Value& x, const IntList& kernel_size, const MaxPoolOptions& options) {
  return record("max_pool1d", {x, kernel_size}, named(options));
}
Value max_pool2d(const Value& x, const IntList& kernel_size, const MaxPoolOptions& options) {
  return record("max_pool2d", {x, kernel_size}, named(options));
}
Value max_pool3d(const Value& x, const IntList& kernel_size, const MaxPoolOptions& options) {
  return record("max_pool3d", {x, kernel_size}, named(options));
}
Value avg_pool1d(const Value& x, const IntList& kernel_size, const AvgPoolOptions& options) {
  return record("avg_pool1d", {x, kernel_size}, named(options));
}
Value avg_pool2d(const Value& x, const IntList& kernel_size, const AvgPoolOptions& options) {
  return record("avg_pool2d", {x, kernel_size}, named(options));
}
Value avg_pool3d(const Value& x, const IntList& kernel_size, const AvgPoolOptions& options) {
  return record("avg_pool3d", {x, kernel_size}, named(options));
}
Value linear(const Value& x, const Value& weight, const ProductOptions& options) {
  return record("linear", {x, weight}, named(options));
}
Value linear(const Value& x, const Value& weight, const Operand& bias, const ProductOptions& options) {
  return record("linear", {x, weight, bias}, named(options));
}
Value matmul(const Value& a, const Value& b, const ProductOptions& options) {
  return record("matmul", {a, b}, named(options));
}
Value scaled_mm(const Value& a, const Value& b, const Operand& scale_a, const Operand& scale_b,
                const ScaledMmOptions& options) {
  return record("scaled_mm", {a, b, scale_a, scale_b}, {{"bias", options.bias}, {"dtype", options.dtype}});
}
Value scaled_dot_product_attention(const Value& query, const Value& key, const Value& value,
                                   const AttentionOptions& options) {
  return record("scaled_dot_product_attention", {query, key, value},
                {{"attn_mask", options.attn_mask},
                 {"dropout_p", options.dropout_p},
                 {"is_causal", options.is_causal},
                 {"scale", options.scale},
                 {"enable_gqa", options.enable_gqa},
                 {"seed", options.seed},
                 {"offset", options.offset},
                 {"mode", options.mode}});
}
Value conv1d(const Value& x, const Value& weight, const ConvOptions& options) {
  return record("conv1d", {x, weight}, named(options));
}
Value conv1d(const Value& x, const Value& weight, const Operand& bias, const ConvOptions& options) {
  return record("conv1d", {x, weight, bias}, named(options));
}
Value conv2d(const Value& x, const Value& weight, const ConvOptions& options) {
  return record("conv2d", {x, weight}, named(options));
}
Value conv2d(const Value& x, const Value& weight, const Operand& bias, const ConvOptions& options) {
  return record("conv2d", {x, weight, bias}, named(options));
}
Value conv3d(const Value& x, const Value& weight, const ConvOptions& options) {
  return record("conv3d", {x, weight}, named(options));
}
Value conv3d(const Value& x, const Value& weight, const Operand& bias, const ConvOptions& options) {
  return record("conv3d", {x, weight, bias}, named(options));
}
Value conv_transpose1d(const Value& x, const Value& weight, const ConvTransposeOptions& options) {
  return record("conv_transpose1d", {x, weight}, named(options));
}
Value conv_transpose1d(const Value& x, const Value& weight, const Operand& bias, const ConvTransposeOptions& options) {
  return record("conv_transpose1d", {x, weight, bias}, named(options));
}
Value conv_transpose2d(const Value& x, const Value& weight, const ConvTransposeOptions& options) {
  return record("conv_transpose2d", {x, weight}, named(options));
}
Value conv_transpose2d(const Value& x, const Value& weight, const Operand& bias, const ConvTransposeOptions& options) {
  return record("conv_transpose2d", {x, weight, bias}, named(options));
}
Value conv_transpose3d(const Value& x, const Value& weight, const ConvTransposeOptions& options) {
  return record("conv_transpose3d", {x, weight}, named(options));
}
Value conv_transpose3d(const Value& x, const Value& weight, const Operand& bias, const ConvTransposeOptions& options) {
  return record("conv_transpose3d", {x, weight, bias}, named(options));
}
Value reshape(const Value& x, const IntList& shape) { return record("reshape", {x, shape}); }
Value flatten(const Value& x, const FlattenOptions& options) { return record("flatten", {x}, named(options)); }
Value flatten(const Value& x, std::int64_t start_dim, std::int64_t end_dim) {
  return record("flatten", {x, start_dim, end_dim});
}
Value unflatten(const Value& x, std::int64_t dim, const IntList& sizes) { return record("unflatten", {x, dim, sizes}); }
Value permute(const Value& x, const IntList& dims) { return record("permute", {x, dims}); }
Value transpose(const Value& x, std::int64_t dim0, std::int64_t dim1) { return record("transpose", {x, dim0, dim1}); }
Value squeeze(const Value& x) { return record("squeeze", {x}); }
Value squeeze(const Value& x, const IntList& dim) { return record("squeeze", {x, dim}); }
Value unsqueeze(const Value& x, std::int64_t dim) { return record("unsqueeze", {x, dim}); }
Value expand(const Value& x, const IntList& size) { return record("expand", {x, size}); }
Value narrow(const Value& x, std::int64_t dim, std::int64_t start, std::int64_t length) {
  return record("narrow", {x, dim, start, length});
}
Value narrow(const Value& x, std::int64_t dim, const IntList& start, const IntList& length) {
  return record("narrow", {x, dim, start, length});
}

Value grad(const Value& y, const Value& x, const std::optional<Value>& dy) { return record("grad", {y, x, dy}); }
Value grad(const std::vector<Value>& y, const Value& x, const std::vector<Value>& dy) {
  return record("grad", {y, x, dy});
}
Value detach(const Value& x) { return record("detach", {x}); }

}  // namespace fusechain
