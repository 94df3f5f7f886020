#include <algorithm>

#include "chain/operators/sliding.hpp"
#include "chain/operators/table.hpp"
#include "chain/tf32_override.hpp"

namespace fusechain::chain {
namespace {

using ir::format_list;

/// Sums a * b over `dims`, which the result drops.
Expr contract(const Call& c, const Expr& a, const Expr& b, const std::vector<int>& dims,
              std::optional<DType> dtype = std::nullopt) {
  if (a.dtype() != b.dtype()) {
    throw InputError(fmt::format("both operands must have one dtype, got {} and {}; cast one of them",
                                 fusechain::to_string(a.dtype()), fusechain::to_string(b.dtype())));
  }
  std::optional<MatmulMode> mode;
  if (c.has("mode")) mode = permitted(parse_matmul_mode(c.word("mode")));
  return a.contract(b, {dims, mode}, dtype.value_or(c.dtype())).squeeze(dims);
}

Expr linear(Call& c) {
  const Expr x = c.input();
  const Expr weight = c["weight"];
  if (x.rank() < 1 || weight.rank() < 1 || weight.rank() > 2) {
    throw InputError(fmt::format("expected an input [..., in] and a weight [out, in], got {} and {}",
                                 format_list(x.shape()), format_list(weight.shape())));
  }
  if (x.shape().back() != weight.shape().back()) {
    throw InputError(fmt::format("the input {} has {} features, but the weight {} expects {}", format_list(x.shape()),
                                 x.shape().back(), format_list(weight.shape()), weight.shape().back()));
  }
  const Expr rows = weight.rank() == 2 ? x.unsqueeze(x.rank() - 1) : x;
  const Expr product = contract(c, rows, weight, {rows.rank() - 1});
  if (!c.has("bias")) return product;
  try {
    return product + c["bias"].broadcast_to(product.shape());
  } catch (const InputError& error) {
    throw InputError(fmt::format("'bias' does not fit the result: {}", error.what()));
  }
}

Expr matmul(Call& c) { return matrix_product(c, c.input(), c["other"], c.dtype()); }

/// One for all, or one for each of the result's rows or columns, which lie along `dim`.
Expr scale_of(const Call& c, std::string_view name, const Shape& result, int dim) {
  const Expr scale = c.given(name).as(f32);
  Shape each = {1, 1};
  each[dim] = result[dim];
  if (ir::element_count(scale.shape()) == 1) return scale.reshape({});
  if (scale.shape() == each) return scale;
  throw InputError(fmt::format("'{}' must have one element, or the shape {} with one for each {}, got {}", name,
                               format_list(each), dim == 0 ? "row" : "column", format_list(scale.shape())));
}

Expr scaled_mm(Call& c) {
  Expr a = c["input"];
  Expr b = c["other"];
  if (a.rank() != 2 || b.rank() != 2 || !ir::is_float8(a.dtype()) || !ir::is_float8(b.dtype())) {
    throw InputError(fmt::format("expected two matrices of 8-bit floats, got {} {} and {} {}",
                                 fusechain::to_string(a.dtype()), format_list(a.shape()),
                                 fusechain::to_string(b.dtype()), format_list(b.shape())));
  }
  if (a.dtype() != b.dtype()) a = a.round(f16), b = b.round(f16);  // which holds both exactly
  const Expr product = matrix_product(c, a, b, f32);
  const Expr scaled = product * scale_of(c, "scale_a", product.shape(), 0) * scale_of(c, "scale_b", product.shape(), 1);
  const Expr result = c.has("bias") ? scaled + c.shaped("bias", {product.extent(1)}) : scaled;
  return ir::is_float8(c.dtype()) ? result.round(c.dtype()) : result;
}

/// The checked operands of a convolution, transposed or not.
struct Convolution {
  Convolution(const Call& c, int spatial_rank)
      : x(spatial_input(c, spatial_rank)),
        weight(c["weight"]),
        groups(c.integer("groups")),
        channel(x.rank() - spatial_rank - 1),
        stride(c.sizes("stride", spatial_rank, 1)),
        dilation(c.sizes("dilation", spatial_rank, 1)) {
    if (weight.rank() != spatial_rank + 2 || weight.count(dim_range(2, weight.rank())) == 0) {
      throw InputError(fmt::format("'weight' must have {} dimensions and a kernel that is not empty, got the shape {}",
                                   spatial_rank + 2, format_list(weight.shape())));
    }
    if (groups < 1 || weight.extent(0) % groups != 0) {
      throw InputError(fmt::format("'groups' must be positive and divide the first extent of the weight {}, got {}",
                                   format_list(weight.shape()), groups));
    }
    for (int i = 0; i < spatial_rank; ++i) {
      extents.push_back(x.extent(channel + 1 + i));
      kernel.push_back(weight.extent(2 + i));
    }
  }

  /// `filters` is [groups, outputs of a group, inputs of a group, kernel...].
  [[nodiscard]] Expr apply(const Call& c, const Expr& filters, const std::vector<Slide>& slides) const {
    const Size inputs = filters.extent(2);
    if (x.extent(channel) != groups * inputs) {
      throw InputError(fmt::format("the input {} has {} channels, but the weight {} with groups={} expects {}",
                                   format_list(x.shape()), x.extent(channel), format_list(weight.shape()), groups,
                                   groups * inputs));
    }
    // Both sides become [N, group, output, input, position, tap, position, tap...], which needs no permute of x.
    Shape grouped = x.shape();
    grouped.insert(grouped.erase(grouped.begin() + channel), {groups, 1, inputs});
    const Expr windows = slide(x.reshape(grouped), slides);
    Shape spread = {groups, filters.extent(1), inputs};
    Shape result(grouped.begin(), grouped.begin() + channel);
    result.push_back(groups * filters.extent(1));
    for (const Slide& s : slides) {
      spread.insert(spread.end(), {1, s.taps});
      result.push_back(s.positions);
    }
    std::vector<int> summed = tap_dims(windows, static_cast<int>(slides.size()));
    summed.insert(summed.begin(), channel + 2);
    const Expr product = contract(c, windows, filters.reshape(spread), summed).reshape(result);
    if (!c.has("bias")) return product;

    Shape per_channel = {product.extent(channel)};
    const Expr bias = c.shaped("bias", per_channel);
    per_channel.resize(slides.size() + 1, 1);
    return product + bias.reshape(per_channel);
  }

  /// The weight with its first dimension split by group.
  [[nodiscard]] Expr grouped_weight() const {
    Shape shape = weight.shape();
    shape[0] = shape[0] / groups;
    shape.insert(shape.begin(), groups);
    return weight.reshape(shape);
  }

  Expr x;
  Expr weight;
  std::int64_t groups;
  int channel;  ///< the dimension of x
  Integers stride;
  Integers dilation;
  Shape extents;
  Integers kernel;
};

Expr conv(const Call& c, int spatial_rank) {
  const Convolution v(c, spatial_rank);
  const std::string_view named = c.word("padding");
  const Integers padding = named.empty() ? c.sizes("padding", spatial_rank, 0) : Integers(v.kernel.size());
  std::vector<Slide> slides;
  for (std::size_t i = 0; i < v.kernel.size(); ++i) {
    if (named == "same" && v.stride[i] != 1) {
      throw InputError(fmt::format("padding \"same\" needs a stride of 1, got {}", v.stride[i]));
    }
    const std::int64_t span = reach(v.kernel[i], v.dilation[i]);
    const std::int64_t both_sides = named == "same" ? span : 2 * padding[i];  // an odd one goes at the end
    const ir::Window window = {0, v.stride[i], v.dilation[i], -(both_sides / 2)};
    slides.push_back({window, count_positions(v.extents[i], both_sides, span, v.stride[i], false), v.kernel[i]});
  }
  return v.apply(c, v.grouped_weight(), slides);
}

Expr conv_transpose(const Call& c, int spatial_rank) {
  const Convolution v(c, spatial_rank);
  const Integers padding = c.sizes("padding", spatial_rank, 0);
  const Integers extra = c.sizes("output_padding", spatial_rank, 0);
  std::vector<Slide> slides;
  for (std::size_t i = 0; i < v.kernel.size(); ++i) {
    if (extra[i] >= std::max(v.stride[i], v.dilation[i])) {
      throw InputError(fmt::format("'output_padding' must be less than the stride {} or the dilation {}, got {}",
                                   v.stride[i], v.dilation[i], extra[i]));
    }
    const Size full = reach(v.extents[i], v.stride[i]) + reach(v.kernel[i], v.dilation[i]) + extra[i] + 1;
    if (full <= 2 * padding[i]) {
      throw InputError(fmt::format("a 'padding' of {} leaves nothing of an output of extent {}", padding[i], full));
    }
    const ir::Window window = {0, 1, -v.dilation[i], padding[i], v.stride[i]};
    slides.push_back({window, full - 2 * padding[i], v.kernel[i]});
  }
  return v.apply(c, v.grouped_weight().transpose(1, 2), slides);
}

}  // namespace

Expr matrix_product(const Call& c, const Expr& a, const Expr& b, DType dtype) {
  const auto refuse = [&](const std::string& reason) {
    return InputError(
        fmt::format("cannot multiply {} by {}: {}", format_list(a.shape()), format_list(b.shape()), reason));
  };
  if (a.rank() == 0 || b.rank() == 0) throw refuse("each operand needs a dimension");
  const Size depth = b.extent(std::max(b.rank() - 2, 0));
  if (a.shape().back() != depth)
    throw refuse(fmt::format("the inner extents {} and {} differ", a.shape().back(), depth));
  for (int back = 3; back <= std::min(a.rank(), b.rank()); ++back) {
    const Size left = a.extent(a.rank() - back);
    const Size right = b.extent(b.rank() - back);
    if (left != right && left != 1 && right != 1)
      throw refuse(fmt::format("the batch extents {} and {} differ", left, right));
  }
  // [batch..., M, 1, K] and [batch..., 1, N, K]. A vector contributes no M or N.
  Expr rows = a;
  Expr columns = b.rank() > 1 ? b.transpose(b.rank() - 2, b.rank() - 1) : b;
  if (a.rank() > 1 && b.rank() > 1) {
    rows = rows.unsqueeze(a.rank() - 1);
    columns = columns.unsqueeze(b.rank() - 2);
  }
  return contract(c, rows, columns, {std::max(rows.rank(), columns.rank()) - 1}, dtype);
}

Parameter product_mode() { return {"mode", Kind::word, None{}, {"split", "tf32", "fma"}}; }

std::vector<Operator> product_operators() {
  using enum Result;
  const Parameter x = input_tensor();
  const Parameter weight = {"weight", Kind::tensor};
  const Parameter bias = optional_tensor("bias");
  const Parameter stride = {"stride", Kind::integers, 1.0};
  const Parameter dilation = {"dilation", Kind::integers, 1.0};
  const Parameter groups = {"groups", Kind::integer, 1.0};
  const Parameter mode = product_mode();
  const std::vector<Parameter> forward = {
      x, weight, bias, stride, {"padding", Kind::padding, 0.0, {"same", "valid"}}, dilation, groups, mode};
  const std::vector<Parameter> transposed = {
      x,      weight,   bias, stride, {"padding", Kind::integers, 0.0}, {"output_padding", Kind::integers, 0.0},
      groups, dilation, mode};
  return {
      {"linear", {x, weight, bias, mode}, float_input, linear},
      {"matmul", {x, {"other", Kind::tensor}, mode}, float_input, matmul},
      {"scaled_mm",
       {x, {"other", Kind::tensor}, {"scale_a", Kind::operand}, {"scale_b", Kind::operand}, bias, optional_dtype()},
       float_input,
       scaled_mm},
      {"conv1d", forward, float_input, [](Call& c) { return conv(c, 1); }},
      {"conv2d", forward, float_input, [](Call& c) { return conv(c, 2); }},
      {"conv3d", forward, float_input, [](Call& c) { return conv(c, 3); }},
      {"conv_transpose1d", transposed, float_input, [](Call& c) { return conv_transpose(c, 1); }},
      {"conv_transpose2d", transposed, float_input, [](Call& c) { return conv_transpose(c, 2); }},
      {"conv_transpose3d", transposed, float_input, [](Call& c) { return conv_transpose(c, 3); }},
  };
}

}  // namespace fusechain::chain
