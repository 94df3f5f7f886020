#include <algorithm>
#include <set>

#include "chain/fixtures.hpp"
#include "support/catch.hpp"

using namespace fusechain;

namespace {

using Values = std::vector<double>;

Values drawn(const std::string& text) { return evaluate(Chain::parse(text), {}).outputs.at("out").values; }

}  // namespace

TEST_CASE("rand gives the high 24 bits of Philox 4x32-10") {
  // Random123's known answer for a counter and a key of zero.
  Values expected;
  for (const std::uint32_t word : {0x6627e8d5U, 0xe169c58dU, 0xbc57ac4cU, 0x9b00dbd8U})
    expected.push_back((word >> 8) * 0x1p-24);
  CHECK(drawn("[2, 2] -> rand(seed=0)") == expected);
}

TEST_CASE("rand fills every tenth of the unit interval alike") {
  std::vector<int> counts(10);
  for (const double value : drawn("40000 -> rand(seed=1)")) ++counts.at(static_cast<std::size_t>(value * 10));
  for (const int count : counts) CHECK(count == Approx(4000).margin(240));  // four standard deviations
}

TEST_CASE("the default offset is the number of earlier draws") {
  CHECK(drawn("8 -> rand(5)") == drawn("8 -> rand(5, 0)"));
  CHECK(drawn("3 -> rand(5) -> dropout(seed=6); 8 -> rand(5)") == drawn("8 -> rand(5, 2)"));
  CHECK(drawn("8 -> rand(5, 1)") != drawn("8 -> rand(5, 0)"));
  CHECK(drawn("8 -> rand(5)") != drawn("8 -> rand(6)"));
}

TEST_CASE("a dropout drops its share of elements or of whole channels, and scales the rest") {
  const auto [call, shape, channel] = GENERATE(table<std::string, std::string, int>({
      {"dropout", "[40, 100]", 1},
      {"dropout1d", "[40, 100, 3]", 3},
      {"dropout1d", "[4000, 3]", 3},
      {"dropout2d", "[40, 100, 2, 3]", 6},
      {"dropout3d", "[40, 100, 2, 1, 2]", 4},
      {"dropout3d", "[4000, 2, 1, 2]", 4},
  }));
  CAPTURE(call, shape);
  const Values out = drawn("1 -> add(2) -> expand(" + shape + ") -> " + call + "(0.25, seed=9)");
  CHECK(std::set(out.begin(), out.end()) == std::set{0.0, 4.0});
  CHECK(std::ranges::count(out, 0) / channel == Approx(1000).margin(110));  // four standard deviations

  Values by_channel;
  for (std::size_t i = 0; i < out.size(); i += channel) by_channel.insert(by_channel.end(), channel, out[i]);
  CHECK(out == by_channel);
}

TEST_CASE("a dropout that keeps all needs no seed, and one that drops all gives zeros") {
  CHECK(testing::run("x -> dropout(training=false) -> dropout(0)", {1, 2}) == Values{1, 2});
  CHECK(testing::run("x -> dropout(1, seed=0)", {1, 2}) == Values{0, 0});
}
