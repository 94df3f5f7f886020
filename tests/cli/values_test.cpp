// Random inputs and the comparison behind --check.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "cli/check.hpp"
#include "cli/random_input.hpp"
#include "files.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

cli::Comparison compare_values(DType dtype, const std::vector<double>& got, const std::vector<double>& expected) {
  Sample sample{std::vector<std::int64_t>(got.size()), expected};
  std::iota(sample.indices.begin(), sample.indices.end(), 0);
  return cli::compare(array_of({dtype, {std::ssize(got)}}, got), sample, 1e-4);
}

TEST_CASE("random inputs follow their name and seed, and keep to their ranges") {
  const auto draw = [](const char* name, const Dims& shape, std::uint64_t seed = 0) {
    return values_of(cli::random_input(name, {f32, shape}, seed));
  };
  CHECK(draw("x", {8, 8}) == draw("x", {8, 8}));
  CHECK(draw("x", {8, 8}) != draw("y", {8, 8}));
  CHECK(draw("x", {8, 8}) != draw("x", {8, 8}, 1));
  CHECK(draw("w", {0, 8}).empty());

  const auto check_range = [](const std::vector<double>& values, double low, double high) {
    const auto [least, greatest] = std::minmax_element(values.begin(), values.end());
    CHECK(*least == Approx(low).epsilon(0.01));
    CHECK(*greatest == Approx(high).epsilon(0.01));
  };
  check_range(draw("x", {100, 100}), -1, 1);
  check_range(draw("w", {100, 100}), -0.1, 0.1);
  check_range(draw("var", {10000}), 0.5, 1.5);
}

TEST_CASE("a pattern fills an array to its last byte") {
  const std::vector<std::byte> pattern = {std::byte{1}, std::byte{0}, std::byte{0}};
  CHECK(values_of(cli::Array({boolean, {7}}, pattern)) == std::vector<double>{1, 0, 0, 1, 0, 0, 1});
}

TEST_CASE("one wrong element fails a check") {
  const std::vector<double> expected(10000, 1);
  std::vector<double> got = expected;
  CHECK(compare_values(f32, got, expected).error == 0);

  got[77] = 1.001;
  const cli::Comparison comparison = compare_values(f32, got, expected);
  CHECK_FALSE(comparison.passed());
  CHECK(comparison.error == Approx(5e-4).epsilon(1e-3));
  CHECK(comparison.relative_l2 == Approx(1e-5).epsilon(1e-3));
  CHECK(comparison.worst_index == 77);
}

TEST_CASE("a check wants special values exactly, and allows for the dtype's range") {
  CHECK(compare_values(f32, {kNan, kInfinity, 0}, {kNan, kInfinity, 0}).passed());
  CHECK(compare_values(f16, {kInfinity, 0}, {1e6, 1e-9}).passed());
  CHECK_FALSE(compare_values(f16, {kInfinity, 2}, {1e6, 1}).passed());
  CHECK_FALSE(compare_values(f32, {kNan}, {1}).passed());
  CHECK(compare_values(f32, {kNan}, {1}).relative_l2 == kInfinity);
  CHECK_FALSE(compare_values(f32, {1}, {kNan}).passed());
  CHECK_FALSE(compare_values(f32, {kInfinity}, {-kInfinity}).passed());
  CHECK_FALSE(compare_values(f32, {1e-20}, {0}).passed());
  CHECK_FALSE(compare_values(boolean, {1, 1}, {1, 0}).passed());
}

TEST_CASE("a check wants integers exactly") {
  cli::Array array(TensorSpec(int64, {1}));
  array.set_integer(0, (1LL << 60) + 1);
  CHECK(cli::compare(array, {{0}, {0x1p60}}, 1e-4, {(1LL << 60) + 1}).passed());
  CHECK_FALSE(cli::compare(array, {{0}, {0x1p60}}, 1e-4, {1LL << 60}).passed());
}

TEST_CASE("the tolerance follows the coarsest format in use") {
  const auto tolerance = [](const char* text, DType dtype, bool tf32_products = false) {
    cli::Arrays inputs;
    inputs.emplace("x", TensorSpec(dtype, {1}));
    return cli::default_tolerance(Chain::parse(text), inputs, {}, tf32_products);
  };
  CHECK(tolerance("x -> relu", f32) == 5e-5);
  CHECK(tolerance("x -> relu", f16) == 4e-3);
  CHECK(tolerance("x -> matmul(x)", f32, true) == 1e-2);
  CHECK(tolerance(R"(x -> cast("bf16") -> cast("f32"))", f32) == 3e-2);
}

}  // namespace
}  // namespace fusechain::test
