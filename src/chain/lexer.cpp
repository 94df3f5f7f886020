#include "chain/lexer.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <optional>

#include <fmt/core.h>

#include <fusechain/error.hpp>

namespace fusechain::chain {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr std::string_view kUnicodeArrow = "\xE2\x86\x92";
constexpr std::size_t kNowhere = std::string_view::npos;

bool is_control(char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7F; }
bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xC0) == 0x80; }

std::optional<Argument> literal_word(std::string_view word) {
  if (word == "inf") return std::numeric_limits<double>::infinity();
  if (word == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (word == "true" || word == "True") return true;
  if (word == "false" || word == "False") return false;
  if (word == "none" || word == "None") return None{};
  return std::nullopt;
}

std::string describe_character(std::string_view rest) {
  const auto lead = static_cast<unsigned char>(rest[0]);
  const std::size_t length = lead < 0x80 ? 1 : lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (length == 0 || length > rest.size() || is_control(rest[0]) ||
      !std::all_of(rest.begin() + 1, rest.begin() + length, continues_character)) {
    return fmt::format("byte 0x{:02X}: chain text is UTF-8", lead);
  }
  const bool is_infix = std::string_view("+-*/<>").find(rest[0]) != kNowhere;
  return fmt::format("character '{}'{}", rest.substr(0, length),
                     is_infix ? ": operators are piped, as in x -> add(y)" : "");
}

}  // namespace

Lexer::Lexer(std::string_view text) : text_(text) {
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF")) fail(0, "the text is UTF-16; save it as UTF-8");
}

void Lexer::fail(std::size_t offset, std::string_view message) const {
  int line = 1;
  int column = 1;
  for (std::size_t i = 0; i < offset; ++i) {
    if (text_[i] == '\n' || (text_[i] == '\r' && !text_.substr(i).starts_with("\r\n"))) {
      ++line;
      column = 1;
    } else if (!continues_character(text_[i])) {
      ++column;
    }
  }
  throw InputError(fmt::format("line {}, column {}: {}", line, column, message));
}

Token Lexer::next() {
  const std::size_t line_break = skip_blanks();
  const std::string_view rest = text_.substr(position_);
  const bool continues =
      open_brackets_ > 0 || after_arrow_ || rest.starts_with("->") || rest.starts_with(kUnicodeArrow);
  if (line_break != kNowhere && !continues) return {Token::Type::separator, line_break};
  Token scanned = scan();
  after_arrow_ = scanned.type == Token::Type::arrow;
  return scanned;
}

bool Lexer::eat(std::string_view prefix) {
  if (!text_.substr(position_).starts_with(prefix)) return false;
  position_ += prefix.size();
  return true;
}

std::size_t Lexer::skip_blanks() {
  std::size_t line_break = kNowhere;
  while (true) {
    if (eat("#")) {
      position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
    } else if (eat("\n") || eat("\r")) {
      line_break = std::min(line_break, position_ - 1);
    } else if (!eat(" ") && !eat("\t") && !eat(kNoBreakSpace) && !eat(kByteOrderMark)) {
      return line_break;
    }
  }
}

Token Lexer::token(Token::Type type, Argument value) const {
  return {type, start_, text_.substr(start_, position_ - start_), std::move(value)};
}

Token Lexer::scan() {
  using enum Token::Type;
  start_ = position_;
  if (position_ == text_.size()) return token(end);
  if (eat("->") || eat(kUnicodeArrow)) return token(arrow);
  if (eat("=")) return token(equals);
  if (eat(",")) return token(comma);
  if (eat(";")) return token(separator);

  const char c = text_[position_];
  if (eat("(") || eat("[")) {
    ++open_brackets_;
    return token(c == '(' ? open_paren : open_bracket);
  }
  if (eat(")") || eat("]")) {
    --open_brackets_;
    return token(c == ')' ? close_paren : close_bracket);
  }
  if (c == '`') return token(name, scan_quoted());
  if (c == '"' || c == '\'') return token(literal, scan_quoted());
  if (is_letter(c)) return scan_word();
  return token(literal, scan_number());
}

Token Lexer::scan_word() {
  while (position_ < text_.size() && is_word_character(text_[position_])) ++position_;
  const std::string_view word = text_.substr(start_, position_ - start_);
  if (word == "return") return token(Token::Type::keyword_return);
  if (const std::optional<Argument> value = literal_word(word)) return token(Token::Type::literal, *value);
  return token(Token::Type::name, std::string(word));
}

Argument Lexer::scan_number() {
  const bool negative = eat("-");
  if (!negative) eat("+");
  const std::string_view rest = text_.substr(position_);
  double value = 0;
  const auto [stop, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
  if (error == std::errc::invalid_argument || rest.starts_with("-")) {
    fail(start_, "unexpected " + describe_character(text_.substr(start_)));
  }
  position_ += static_cast<std::size_t>(stop - rest.data());
  const std::size_t number_end = position_;
  while (position_ < text_.size() && (is_word_character(text_[position_]) || text_[position_] == '.')) ++position_;
  const std::string_view spelling = text_.substr(start_, position_ - start_);
  if (position_ != number_end) fail(start_, fmt::format("'{:.40}' is not a number", spelling));
  if (error != std::errc()) fail(start_, fmt::format("the number {:.40} is out of range", spelling));
  std::int64_t whole = 0;
  const std::string_view digits = spelling.substr(spelling.starts_with('+') ? 1 : 0);
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), whole);
  // No integer is minus zero.
  if (failure == std::errc() && end == digits.data() + digits.size() && (whole < 0) == negative) return whole;
  return negative ? -value : value;
}

std::string Lexer::scan_quoted() {
  const std::string_view quote = text_.substr(position_++, 1);
  std::string content;
  while (!eat(quote)) {
    if (position_ == text_.size() || eat("\n") || eat("\r"))
      fail(start_, fmt::format("the closing {} is missing", quote));
    if (!eat("\\x")) {
      content += text_[position_++];
      continue;
    }
    const std::string_view digits = text_.substr(position_, 2);
    unsigned char byte = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data() != 2) {
      fail(position_, "expected two hexadecimal digits after \\x");
    }
    content += static_cast<char>(byte);
    position_ += 2;
  }
  return content;
}

std::string spell_name(std::string_view name) {
  if (!name.empty() && is_letter(name[0]) && std::all_of(name.begin(), name.end(), is_word_character) &&
      name != "return" && !literal_word(name)) {
    return std::string(name);
  }
  std::string quoted;
  for (const char c : name) {
    quoted +=
        is_control(c) || c == '`' || c == '\\' ? fmt::format("\\x{:02x}", static_cast<int>(c)) : std::string(1, c);
  }
  return "`" + quoted + "`";
}

}  // namespace fusechain::chain
