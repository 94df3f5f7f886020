// Extents, strides and offsets that may be known only at launch.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace fusechain::ir {

/// A positive number that each launch supplies.
struct Variable {
  int index = 0;  ///< among those of the launch
  std::int64_t least = 1;
  std::int64_t most = 1;

  friend std::strong_ordering operator<=>(const Variable&, const Variable&) = default;  // NOLINT(*-use-nullptr)
};

/// Thrown where one plan cannot serve all the values of a variable. Planning then starts again with fewer.
struct Constraint {
  enum class Kind : std::uint8_t {
    exact,      ///< one value
    narrower,   ///< half the range
    multiple,   ///< the multiples of `factor`; any other value is exact
    alignment,  ///< the same, but the other values share a plan too
  };
  Kind kind = Kind::exact;
  int variable = 0;
  std::int64_t factor = 1;
  std::string origin{};  ///< the operator that asks
};

/// A whole number, or a polynomial in variables. Code that was written for plain numbers stays correct: reading one
/// that varies as a number throws a Constraint, and so does a comparison or a quotient that its variables leave open.
/// Only `==` and `!=` never throw.
class Size {
 public:
  struct Term {
    std::vector<Variable> factors;  ///< ascending
    std::int64_t coefficient = 0;

    friend std::strong_ordering operator<=>(const Term&, const Term&) = default;  // NOLINT(*-use-nullptr)
  };
  /// The highest degree first.
  using Terms = std::vector<Term>;

  Size(std::int64_t number = 0) : at_capacity_(number) {}
  explicit Size(const Variable& variable) : Size(Terms{{{variable}, 1}}) {}
  explicit Size(Terms terms);

  operator std::int64_t() const {
    if (varies()) constrain(Constraint::Kind::exact);
    return at_capacity_;
  }

  [[nodiscard]] bool varies() const { return terms_ != nullptr; }
  [[nodiscard]] Terms terms() const;
  void collect_variables(std::set<Variable>& variables) const;

  /// With every variable at its most. Memory is reserved, and schedules are chosen, for this.
  [[nodiscard]] std::int64_t at_capacity() const { return at_capacity_; }
  [[nodiscard]] std::int64_t at(std::span<const std::int64_t> values) const;
  /// With every variable that share of the way from its least to its most.
  [[nodiscard]] std::int64_t at_share(double share) const;
  /// No value of it is lower.
  [[nodiscard]] std::int64_t least() const;
  /// The largest number that is known to divide it.
  [[nodiscard]] std::int64_t divisor() const;

  [[noreturn]] void constrain(Constraint::Kind kind, std::int64_t factor = 1) const;

  Size& operator+=(const Size& other) {
    if (varies() || other.varies()) return *this = sum(*this, other);
    at_capacity_ += other.at_capacity_;
    return *this;
  }
  Size& operator*=(const Size& other) {
    if (varies() || other.varies()) return *this = product(*this, other);
    at_capacity_ *= other.at_capacity_;
    return *this;
  }
  Size& operator-=(const Size& other) { return *this += -other; }
  Size operator-() const { return Size(*this) *= -1; }

  /// An order for keys, in which only the same polynomials are equal. It is not that of `<`.
  friend std::strong_ordering operator<=>(const Size& a, const Size& b) {
    if (a.at_capacity_ != b.at_capacity_ || a.terms_ == b.terms_) return a.at_capacity_ <=> b.at_capacity_;
    return a.terms() <=> b.terms();
  }

 private:
  static Size sum(const Size& a, const Size& b);
  static Size product(const Size& a, const Size& b);

  std::int64_t at_capacity_;
  std::shared_ptr<const Terms> terms_;  // null for a plain number
};

/// dividend = quotient * divisor + remainder, with as much in the quotient as the polynomials show to belong there.
struct Division {
  Size quotient;
  Size remainder;
};
Division divide(const Size& dividend, const Size& divisor);
Size floored_quotient(const Size& dividend, const Size& divisor);
bool is_negative(const Size& size);

/// One Size, and another or an integer.
template <class A, class B>
concept Sizes = (std::same_as<A, Size> && (std::same_as<B, Size> || std::integral<B>)) ||
                (std::integral<A> && std::same_as<B, Size>);

// clang-format off
template <class A, class B> requires Sizes<A, B> Size operator+(const A& a, const B& b) { return Size(a) += b; }
template <class A, class B> requires Sizes<A, B> Size operator-(const A& a, const B& b) { return Size(a) -= b; }
template <class A, class B> requires Sizes<A, B> Size operator*(const A& a, const B& b) { return Size(a) *= b; }
template <class A, class B> requires Sizes<A, B> Size operator/(const A& a, const B& b) { return floored_quotient(a, b); }
template <class A, class B> requires Sizes<A, B> Size operator%(const A& a, const B& b) { return a - a / b * b; }
template <class A, class B> requires Sizes<A, B> bool operator<(const A& a, const B& b) { return is_negative(a - b); }
template <class A, class B> requires Sizes<A, B> bool operator>(const A& a, const B& b) { return is_negative(b - a); }
template <class A, class B> requires Sizes<A, B> bool operator<=(const A& a, const B& b) { return !is_negative(b - a); }
template <class A, class B> requires Sizes<A, B> bool operator>=(const A& a, const B& b) { return !is_negative(a - b); }
// clang-format on

// Two Sizes would otherwise be compared by `<=>`, which is no template and so outranks those above.
inline bool operator<(const Size& a, const Size& b) { return is_negative(a - b); }
inline bool operator>(const Size& a, const Size& b) { return b < a; }
inline bool operator<=(const Size& a, const Size& b) { return !(b < a); }
inline bool operator>=(const Size& a, const Size& b) { return !(a < b); }

/// Whether they are equal for all values. Sizes that are not may still coincide in some call.
inline bool operator==(const Size& a, const Size& b) { return std::is_eq(a <=> b); }
bool operator==(const Size& a, std::integral auto b) { return !a.varies() && a.at_capacity() == b; }

/// These two are false where that is not so for all values, and constrain nothing.
inline bool is_multiple(const Size& size, const Size& unit) { return divide(size, unit).remainder == 0; }
inline bool is_always_below(const Size& a, const Size& b) { return (b - a).least() > 0; }

}  // namespace fusechain::ir
