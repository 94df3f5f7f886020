// The tokens of chain text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "chain/description.hpp"

namespace fusechain::chain {

// Not <cctype>, which follows the locale.
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
constexpr bool is_word_character(char c) { return is_letter(c) || is_digit(c); }

struct Token {
  enum class Type : std::uint8_t {
    name,
    literal,  ///< a number, a string, true, false or none
    keyword_return,
    arrow,
    equals,
    comma,
    open_paren,
    close_paren,
    open_bracket,
    close_bracket,
    separator,  ///< ends a statement
    end,
  };

  Type type = Type::end;
  std::size_t offset = 0;
  std::string_view spelling{};
  Argument value{};  ///< a literal, or a name as a string
};

/// Splits text into tokens. A line break is a separator unless it is inside brackets or next to an arrow.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  Token next();
  /// Throws InputError with the line and column of `offset`.
  [[noreturn]] void fail(std::size_t offset, std::string_view message) const;

 private:
  bool eat(std::string_view prefix);
  /// Skips spaces and comments, and returns where the first line break among them was, or npos.
  std::size_t skip_blanks();
  Token scan();
  Token scan_word();
  Argument scan_number();
  std::string scan_quoted();
  [[nodiscard]] Token token(Token::Type type, Argument value = {}) const;

  std::string_view text_;
  std::size_t position_ = 0;
  std::size_t start_ = 0;  // of the token being scanned
  int open_brackets_ = 0;
  bool after_arrow_ = false;
};

/// `name` as chain text writes it: between backticks unless it is a plain name.
std::string spell_name(std::string_view name);

}  // namespace fusechain::chain
