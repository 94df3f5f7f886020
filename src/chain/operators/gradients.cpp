#include "chain/gradient/gradient.hpp"
#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

using ir::format_list;

Expr floating(std::string_view name, const std::optional<Expr>& x) {
  if (!x) throw InputError(fmt::format("'{}' must list tensors alone, got none", name));
  if (!ir::is_floating(x->dtype()))
    throw InputError(fmt::format("'{}' must be floating, got {}", name, fusechain::to_string(x->dtype())));
  return *x;
}

std::vector<Seed> seeds_of(const Call& c) {
  const std::vector<std::optional<Expr>> values = c.tensors("outputs");
  const auto gradients =
      c.has("grad_outputs") ? c.tensors("grad_outputs") : std::vector<std::optional<Expr>>(values.size());
  if (gradients.size() != values.size()) {
    throw InputError(fmt::format("'grad_outputs' must have one for each of the {} outputs, got {}", values.size(),
                                 gradients.size()));
  }
  std::vector<Seed> seeds;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Expr y = floating("outputs", values[i]);
    if (!gradients[i] && ir::element_count(y.shape()) != 1)
      throw InputError(fmt::format("needs 'grad_outputs' for an output of the shape {}", format_list(y.shape())));
    const Expr dy = gradients[i] ? floating("grad_outputs", gradients[i]) : y.full(y.shape(), 1, y.dtype());
    if (dy.shape() != y.shape()) {
      throw InputError(fmt::format("'grad_outputs' must have the output's shape {}, got {}", format_list(y.shape()),
                                   format_list(dy.shape())));
    }
    seeds.push_back({y.node(), dy.node()});
  }
  return seeds;
}

Expr grad(Call& c) {
  static_cast<void>(floating("input", c.given("input")));
  return c.gradient_of("input", seeds_of(c));
}

std::optional<DType> of_the_input(const Call& c) { return c.given("input").dtype(); }

}  // namespace

std::vector<Operator> gradient_operators() {
  return {{.name = "grad",
           .parameters = {{"outputs", Kind::several}, {"input", Kind::tensor}, {"grad_outputs", Kind::several, None{}}},
           .result = Result::like_input,
           .lower = grad,
           .dtype_of = of_the_input,
           .differentiates = true},
          {"detach", {input_tensor()}, Result::like_input, [](Call& c) {
             const Expr x = c["input"];
             return routed(x, [&] { return x.full(x.shape(), 0); });
           }}};
}

}  // namespace fusechain::chain
