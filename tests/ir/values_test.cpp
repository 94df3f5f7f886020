#include <cmath>
#include <limits>

#include <fusechain/chain.hpp>
#include <fusechain/error.hpp>
#include <fusechain/matmul_mode.hpp>
#include <fusechain/tensor_spec.hpp>

#include "ir/elements.hpp"
#include "ir/layout.hpp"
#include "support/catch.hpp"

using namespace fusechain;

TEST_CASE("every 16-bit value survives widening, and halfway cases round to even") {
  struct Format {
    DType dtype;
    int infinity;

    [[nodiscard]] double widen(std::uint16_t bits) const { return ir::load_element(dtype, &bits, 0); }
    [[nodiscard]] std::uint16_t narrow(double value) const {
      std::uint16_t bits = 0;
      ir::store_element(dtype, &bits, 0, value);
      return bits;
    }
  };
  for (const Format& format : {Format{f16, 0x7C00}, Format{bf16, 0x7F80}}) {
    int wrong = 0;
    for (int bits = 0; bits + 1 < format.infinity; ++bits) {
      const double value = format.widen(static_cast<std::uint16_t>(bits));
      const double halfway = (value + format.widen(static_cast<std::uint16_t>(bits + 1))) / 2;
      // One float64 ulp from halfway is where rounding through float32 goes wrong.
      if (format.narrow(value) != bits || format.narrow(-value) != (bits | 0x8000) ||
          format.narrow(halfway) != bits + bits % 2 || format.narrow(std::nextafter(halfway, 0.0)) != bits ||
          format.narrow(std::nextafter(halfway, 1e300)) != bits + 1) {
        ++wrong;
      }
    }
    CHECK(wrong == 0);
    CHECK(format.narrow(1e300) == format.infinity);
    CHECK(std::isnan(format.widen(format.narrow(std::numeric_limits<double>::quiet_NaN()))));
  }
  CHECK(Format{f16, 0}.widen(0x3C00) == 1);
  CHECK(ir::least_spacing(f16) == 0x1p-24);
  CHECK(ir::round_to(f16, 65519.9) == 65504);
  CHECK(std::isinf(ir::round_to(f16, 65520)));
  CHECK(ir::round_to(boolean, -0.25) == 1);
}

TEST_CASE("elements round to nearest, once, with ties to even") {
  CHECK(ir::round_to(f16, 2049) == 2048);
  CHECK(ir::round_to(f16, 2051) == 2052);
  CHECK(ir::round_to(f16, 2049 + 1e-9) == 2050);
  CHECK(ir::round_to(f16, 65519) == 65504);
  CHECK(ir::round_to(f16, -65520) == -HUGE_VAL);
  CHECK(ir::round_to(f16, 0x1.8p-25) == 0x1p-24);
  CHECK(ir::round_to(f16, 0x1p-25) == 0);
  CHECK(ir::round_to(bf16, 257) == 256);
  CHECK(ir::round_to(bf16, 1e300) == HUGE_VAL);
  CHECK(ir::round_to(bf16, 0x1p-133) == 0x1p-133);
  CHECK(std::isnan(ir::round_to(bf16, NAN)));
  CHECK(ir::round_to(boolean, -0.25) == 1);
}

TEST_CASE("specs know their strides and sizes") {
  const TensorSpec image(f16, {2, 3, 4, 5}, channels_last);
  CHECK(image.strides() == Dims{60, 1, 15, 3});
  CHECK(image.bytes() == 240);
  CHECK_FALSE(image.is(contiguous));
  CHECK(TensorSpec(f32, {2, 1, 4, 5}, channels_last).is(contiguous));
  CHECK(TensorSpec(f32, {2, 3}, {10, 2}).bytes() == 60);
  CHECK(TensorSpec(f32, {2, 0}).bytes() == 0);
  CHECK(TensorSpec().bytes() == 4);
}

TEST_CASE("specs read back what they print") {
  for (const char* text : {"f32", "bool:7", "bf16:0x3", "f16:2x3x4x5:channels_last"}) {
    CHECK(to_string(TensorSpec::parse(text)) == text);
  }
  CHECK(to_string(TensorSpec(f32, {2, 3}, {1, 2})) == "f32:2x3 with strides [1, 2]");
  CHECK(parse_matmul_mode(to_string(MatmulMode::tf32)) == MatmulMode::tf32);
}

TEST_CASE("specs are read as people write them") {
  for (const char* text :
       {"float16:2,3", "fp16:[2, 3]", "torch.float16:(2, 3)", "HALF: 2 x 3", "F16:2X3", "f16:2×3\r"}) {
    CHECK(TensorSpec::parse(text) == TensorSpec(f16, {2, 3}));
  }
  CHECK(TensorSpec::parse("bfloat16:(4,)") == TensorSpec(bf16, {4}));
  CHECK(TensorSpec::parse("float32:[]") == TensorSpec());
  CHECK(Chain::parse("x -> cast('bfloat16')").to_string() == Chain::parse("x -> cast('bf16')").to_string());
}

TEST_CASE("bad specs are refused with their cause") {
  CHECK_THROWS_WITH(TensorSpec::parse("f64:2"), ContainsSubstring("unknown dtype 'f64'"));
  CHECK_THROWS_WITH(TensorSpec::parse("f32:2,3x4"), ContainsSubstring("got '3x4'"));
  CHECK_THROWS_WITH(TensorSpec::parse("f32:1,024"), ContainsSubstring("thousands"));
  CHECK_THROWS_WITH(TensorSpec::parse("f32:2x-3"), ContainsSubstring("negative"));
  CHECK_THROWS_WITH(TensorSpec::parse("f32:2:nhwc"), ContainsSubstring("unknown layout 'nhwc'"));
  CHECK_THROWS_WITH(TensorSpec::parse("f32:4294967296x0x4294967296"), ContainsSubstring("overflows"));
  CHECK_THROWS_WITH(TensorSpec::parse("f32:1x1x1x1x1x1x1x1x1"), ContainsSubstring("at most 8"));
  CHECK_THROWS_WITH(TensorSpec(f32, {2, 3}, {3, -1}), ContainsSubstring("negative"));
  CHECK_THROWS_WITH(TensorSpec(f32, {2, 3}, Dims{1}), ContainsSubstring("one for each dimension"));
  CHECK_THROWS_WITH(TensorSpec(f32, {9}, Dims{std::int64_t{1} << 61}), ContainsSubstring("overflows"));
  CHECK_THROWS_AS(parse_matmul_mode("fast"), InputError);
}

TEST_CASE("overlap is told from gaps") {
  CHECK_FALSE(ir::may_overlap_itself({f32, {2, 3}, {1, 5}}));
  CHECK_FALSE(ir::may_overlap_itself({f32, {1, 3}, {0, 1}}));
  CHECK(ir::may_overlap_itself({f32, {2, 3}, {0, 1}}));
  CHECK(ir::may_overlap_itself({f32, {2, 3}, {2, 1}}));
}
