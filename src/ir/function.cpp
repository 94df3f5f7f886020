#include "ir/function.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "ir/elements.hpp"

namespace fusechain::ir {
namespace {

double seen(double x) { return static_cast<float>(x); }

}  // namespace

std::span<const FunctionRow> functions() {
  using std::numbers::sqrt2;
#define FUSECHAIN_ROW(name, arity, offer, meaning, cuda, instructions, error)                     \
  FunctionRow{Function::name,                                                                     \
              #name,                                                                              \
              arity,                                                                              \
              Offer::offer,                                                                       \
              []([[maybe_unused]] double x, [[maybe_unused]] double y, [[maybe_unused]] double z, \
                 [[maybe_unused]] DType dtype) -> double { return meaning; },                     \
              cuda,                                                                               \
              instructions,                                                                       \
              []([[maybe_unused]] double x, [[maybe_unused]] double r) -> double { return error; }},
  static constexpr std::array kRows = {FUSECHAIN_OPERATOR_FUNCTIONS(FUSECHAIN_ROW)
                                           FUSECHAIN_INTERNAL_FUNCTIONS(FUSECHAIN_ROW)};
#undef FUSECHAIN_ROW
  return kRows;
}

double apply(Function function, std::span<const double> operands, DType dtype) {
  const auto operand = [&](std::size_t i) { return i < operands.size() ? operands[i] : 0; };
  return row_of(function).meaning(operand(0), operand(1), operand(2), dtype);
}

}  // namespace fusechain::ir
