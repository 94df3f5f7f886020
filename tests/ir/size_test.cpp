#include "ir/size.hpp"

#include <array>
#include <optional>
#include <vector>

#include "support/catch.hpp"

namespace fusechain::ir {
namespace {

using Kind = Constraint::Kind;

Size rows() { return Size(Variable{0, 5, 8}); }
Size columns() { return Size(Variable{1, 2, 4}); }

template <class Question>
std::optional<Kind> constraint_from(Question question) {
  try {
    static_cast<void>(question());
    return std::nullopt;
  } catch (const Constraint& constraint) {
    return constraint.kind;
  }
}

}  // namespace

TEST_CASE("sizes are equal when they are the same polynomial, however they were written") {
  CHECK((rows() + 1) * (rows() - 1) == rows() * rows() - 1);
  CHECK(rows() * columns() == columns() * rows());
  CHECK_FALSE((rows() - rows()).varies());
  CHECK(rows() != 2 * columns());  // though both are 8 at capacity
  CHECK(rows() != 8);
  CHECK((12 * rows() * columns() + 18).divisor() == 6);
}

TEST_CASE("a size is divided as a polynomial") {
  CHECK(6 * rows() * columns() / (2 * columns()) == 3 * rows());
  CHECK((4 * rows() + 3) / 4 == rows());
  CHECK((4 * rows() + 3) % 4 == 3);
  CHECK(is_multiple(rows() * columns() + rows(), rows()));
  CHECK_FALSE(is_multiple(rows(), 2));
}

TEST_CASE("a question that the variables leave open asks for fewer values") {
  CHECK(constraint_from([] { return static_cast<std::int64_t>(rows()); }) == Kind::exact);
  CHECK(constraint_from([] { return rows() / 2; }) == Kind::multiple);
  CHECK(constraint_from([] { return rows() < 7; }) == Kind::narrower);
  CHECK(rows() < 9);
  CHECK(columns() < rows());
}

TEST_CASE("every answer that needs no constraint holds for all values") {
  const std::vector<Size> sizes = {1,
                                   3,
                                   rows(),
                                   columns(),
                                   rows() - 5,
                                   2 * rows() + 1,
                                   9 - rows(),
                                   rows() * columns(),
                                   rows() * (columns() - 1) + 2};
  int answers = 0;
  for (std::size_t pair = 0; pair < sizes.size() * sizes.size(); ++pair) {
    const Size& a = sizes[pair / sizes.size()];
    const Size& b = sizes[pair % sizes.size()];
    const bool compares = !constraint_from([&] { return a < b; });
    const bool divides = b.least() > 0 && !constraint_from([&] { return a / b; });
    answers += static_cast<int>(compares) + static_cast<int>(divides);
    for (std::int64_t point = 0; point < 12; ++point) {
      const std::array<std::int64_t, 2> values = {5 + point / 3, 2 + point % 3};
      CAPTURE(pair, point);
      CHECK(a.least() <= a.at(values));
      if (compares) CHECK((a < b) == (a.at(values) < b.at(values)));
      if (divides) CHECK((a / b).at(values) == a.at(values) / b.at(values));
    }
  }
  CHECK(answers > 60);
}

}  // namespace fusechain::ir
