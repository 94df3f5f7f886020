#include "chain/formula.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "chain/lexer.hpp"
#include "chain/suggest.hpp"
#include "ir/extents.hpp"

namespace fusechain::chain {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::size_t kLongestText = 1000;

std::int64_t checked_product(std::int64_t a, std::int64_t b, std::string_view text) {
  if (__builtin_mul_overflow(a, b, &a) || a > ir::kMaxElements || a < -ir::kMaxElements)
    throw InputError(fmt::format("\"{}\" overflows 2^60", text));
  return a;
}

class FormulaReader {
 public:
  explicit FormulaReader(std::string_view text) : text_(text), rest_(text) {}

  std::vector<Formula> read_list() {
    std::vector<Formula> list;
    do {
      list.push_back(read_formula());
    } while (accept(','));
    if (!rest_.empty()) refuse("'*', '+', '-' or ','");
    return list;
  }

 private:
  Formula read_formula() {
    skip_blanks();
    const std::string_view start = rest_;
    Formula formula;
    for (bool is_negative = accept('-');; is_negative = !accept('+') && accept('-')) {
      Formula::Term& term = formula.terms.emplace_back(Formula::Term{is_negative ? -1 : 1, {}});
      do {
        read_factor(term);
      } while (accept('*'));
      if (!rest_.starts_with('+') && !rest_.starts_with('-')) break;
    }
    formula.text = start.substr(0, start.size() - rest_.size());
    formula.text.erase(formula.text.find_last_not_of(kBlanks) + 1);
    return formula;
  }

  void read_factor(Formula::Term& term) {
    skip_blanks();
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_word_character));
    if (!word.empty() && !is_digit(word[0])) {
      term.names.emplace_back(word);
    } else {
      std::int64_t number = 0;
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
      if (error != std::errc() || end != word.data() + word.size()) refuse("a name or an integer");
      term.coefficient = checked_product(term.coefficient, number, text_);
    }
    rest_.remove_prefix(word.size());
  }

  void skip_blanks() { rest_.remove_prefix(std::min(rest_.find_first_not_of(kBlanks), rest_.size())); }

  bool accept(char sign) {
    skip_blanks();
    const bool is_next = rest_.starts_with(sign);
    if (is_next) rest_.remove_prefix(1);
    return is_next;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw InputError(fmt::format("in \"{}\", expected {}, got {}", text_, expected,
                                 rest_.empty() ? "the end" : fmt::format("'{}'", rest_)));
  }

  std::string_view text_;
  std::string_view rest_;
};

const ir::Size& extent_named(const std::string& name, const Extents& extents) {
  if (const auto found = extents.find(name); found != extents.end()) return found->second;
  std::vector<std::string_view> known;
  for (const auto& [each, size] : extents) known.emplace_back(each);
  throw InputError(fmt::format("no dimension of an input is marked as varying under the name '{}'{}", name,
                               known.empty() ? "" : suggest_or_list(name, known)));
}

}  // namespace

const std::string* Formula::sole_name() const {
  return !terms[0].names.empty() && terms[0].names[0] == text ? &text : nullptr;
}

ir::Size Formula::value(const Extents& extents) const {
  ir::Size sum;
  for (const Term& term : terms) {
    ir::Size product = term.coefficient;
    for (const std::string& name : term.names) {
      const ir::Size& extent = extent_named(name, extents);
      checked_product(product.at_capacity(), extent.at_capacity(), text);
      product *= extent;
    }
    sum += product;
    checked_product(sum.at_capacity(), 1, text);
  }
  return sum;
}

std::vector<Formula> parse_formulas(std::string_view text) {
  if (text.size() > kLongestText)
    throw InputError(fmt::format("sizes may have at most {} characters, got {}", kLongestText, text.size()));
  return FormulaReader(text).read_list();
}

}  // namespace fusechain::chain
