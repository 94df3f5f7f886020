#include <algorithm>
#include <charconv>
#include <functional>
#include <optional>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "chain/lexer.hpp"
#include "chain/operator.hpp"
#include "chain/suggest.hpp"
#include "chain/text.hpp"

namespace fusechain::chain {
namespace {

class Parser {
 public:
  Parser(std::string_view text, const std::vector<std::string>& scalars)
      : lexer_(text), scalars_(scalars.begin(), scalars.end()), current_(lexer_.next()) {}

  Description parse() {
    for (skip_separators(); !at(end) && !at(keyword_return); skip_separators()) {
      statement();
      if (!at(separator) && !at(end)) unexpected("'->' or the end of the statement");
    }
    if (accept(keyword_return)) {
      returned_names();
    } else if (!last_.empty()) {
      for (const Named& result : last_) output(result);
    } else {
      unexpected("a chain, such as x -> relu");
    }
    for (const auto& [offset, mark] : marks_) located(offset, mark);
    return std::move(description_);
  }

 private:
  using enum Token::Type;

  struct Named {
    std::string name;
    Argument value;
    std::size_t offset;
  };

  void statement() {
    const std::size_t offset = current_.offset;
    if ((current_.spelling == "input" || current_.spelling == "scalar") && following().type == name) {
      const bool is_scalar = take().spelling == "scalar";
      do {
        declare(expect(name, "a name"), is_scalar);
      } while (accept(comma));
    } else if ((current_.spelling == "varying" || current_.spelling == "constant") && following().type == name) {
      const bool is_varying = take().spelling == "varying";
      do {
        is_varying ? varying_input() : constant_input();
      } while (accept(comma));
    } else if (at(name) && following().type == comma) {
      unpack();
    } else if (const std::optional<std::string> target = label()) {
      last_ = {{*target, pipe(0), offset}};
      names_[*target] = last_[0].value;
    } else {
      last_ = {{"out", pipe(0), offset}};
    }
  }

  /// Reads `a, b = x -> chunk(2)`. As the last statement, it makes them all outputs.
  void unpack() {
    std::vector<Token> targets;
    do {
      targets.push_back(expect(name, "a name"));
    } while (accept(comma));
    expect(equals, "',' or '='");
    Argument value = head(0);
    if (!at(arrow)) unexpected("'->' and an operator with several results");
    while (accept(arrow)) value = call(std::move(value), 0, static_cast<int>(targets.size()));
    last_.clear();
    for (ValueId result = std::get<ValueId>(value); const Token& target : targets) {
      last_.push_back({text_of(target), result, target.offset});
      names_[text_of(target)] = ValueId{result.index++};
    }
  }

  /// Reads `x(0="batch", -1=length)`.
  void varying_input() {
    const std::string input = text_of(expect(name, "the name of an input"));
    expect(open_paren, "the dimensions that vary, as in x(0=\"batch\")");
    do {
      const std::size_t offset = current_.offset;
      const std::int64_t dim = integer();
      expect(equals, "'=' and a name for the dimension");
      if (!std::holds_alternative<std::string>(current_.value)) unexpected("a name for the dimension");
      marks_.emplace_back(offset,
                          [=, this, formula = text_of(take())] { description_.mark_varying(input, dim, formula); });
    } while (accept(comma) && !at(close_paren));
    expect(close_paren, "',' or ')'");
  }

  void constant_input() {
    const Token input = expect(name, "the name of an input");
    marks_.emplace_back(input.offset, [this, input] { description_.mark_constant(text_of(input)); });
  }

  void returned_names() {
    for (bool has_more = at(name) || !description_.writes_in_place(); has_more; has_more = accept(comma)) {
      const Token returned = expect(name, "the name of an output");
      output({text_of(returned), look_up(returned), returned.offset});
    }
    if (!at(separator) && !at(end)) unexpected("',' or the end of the text, since return takes only names");
    skip_separators();
    if (!at(end)) unexpected("nothing after return");
  }

  /// Reads the `name =` of an assignment or a named argument.
  std::optional<std::string> label() {
    if (!at(name) || following().type != equals) return std::nullopt;
    std::string text = text_of(take());
    take();
    return text;
  }

  Argument pipe(int depth) {
    if (depth > kMaxNesting) lexer_.fail(current_.offset, fmt::format("pipes may nest at most {} deep", kMaxNesting));
    Argument value = head(depth);
    while (accept(arrow)) value = call(std::move(value), depth);
    return value;
  }

  Argument head(int depth) {
    if (at(literal)) return take().value;
    if (accept(open_bracket)) return list(close_bracket, "',' or ']'", depth);
    if (accept(open_paren)) return list(close_paren, "',' or ')'", depth);
    const Token token = expect(name, "a name or a number");
    if (at(open_paren)) {
      lexer_.fail(token.offset, fmt::format("an operator's input is piped into it, as in x -> {:.40}", token.spelling));
    }
    return look_up(token);
  }

  std::int64_t integer() {
    std::int64_t value = 0;
    const std::string_view digits = current_.spelling;
    const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error == std::errc::result_out_of_range) unexpected("an integer that does not overflow 64 bits");
    if (error != std::errc() || stop != digits.data() + digits.size()) unexpected("an integer");
    take();
    return value;
  }

  /// The first item decides whether it is a list of numbers or of values.
  Argument list(Token::Type closing, std::string_view expected, int depth) {
    const bool has_values =
        !at(closing) && (!at(literal) || std::holds_alternative<None>(current_.value) || following().type == arrow);
    Values values;
    Integers integers;
    Numbers numbers;
    while (!accept(closing)) {
      if (has_values) {
        values.push_back(listed_value(depth));
      } else if (const auto* number = std::get_if<double>(&current_.value);
                 number != nullptr && current_.spelling.find_first_of(".eE") != std::string_view::npos) {
        numbers.push_back(std::get<double>(take().value));
      } else {
        numbers.push_back(static_cast<double>(integers.emplace_back(integer())));
      }
      if (!accept(comma) && !at(closing)) unexpected(expected);
    }
    if (has_values) return values;
    return integers.size() == numbers.size() ? Argument(integers) : numbers;
  }

  std::optional<ValueId> listed_value(int depth) {
    const std::size_t offset = current_.offset;
    const Argument item = pipe(depth + 1);
    if (const auto* value = std::get_if<ValueId>(&item)) return *value;
    if (!std::holds_alternative<None>(item)) lexer_.fail(offset, "expected a tensor or none, got " + to_string(item));
    return std::nullopt;
  }

  /// `results` is for the last call of a pipe.
  ValueId call(Argument piped, int depth, int results = 1) {
    const Token callee = expect(name, "an operator");
    const Operator* op = located(callee.offset, [&] { return &find_operator(text_of(callee)); });
    std::vector<Argument> positional = {std::move(piped)};
    NamedArguments named;
    if (accept(open_paren)) {
      while (!accept(close_paren)) {
        if (const std::optional<std::string> parameter = label()) {
          named.emplace_back(*parameter, pipe(depth + 1));
        } else {
          if (!named.empty() && !at(end)) unexpected("a named argument after a named one");
          positional.push_back(pipe(depth + 1));
        }
        if (!accept(comma) && !at(close_paren)) unexpected("',' or ')'");
      }
    }
    return located(callee.offset,
                   [&] { return description_.call(*op, std::move(positional), named, at(arrow) ? 1 : results); });
  }

  Argument look_up(const Token& token) {
    const auto found = names_.find(text_of(token));
    return found != names_.end() ? found->second : declare(token, false);
  }

  ValueId declare(const Token& token, bool is_scalar) {
    const std::string& text = text_of(token);
    if (names_.contains(text)) lexer_.fail(token.offset, fmt::format("'{}' is declared after its first use", text));
    const ValueId value =
        located(token.offset, [&] { return description_.input(text, is_scalar || scalars_.contains(text)); });
    names_[text] = value;
    return value;
  }

  void output(const Named& result) {
    const auto* value = std::get_if<ValueId>(&result.value);
    if (value == nullptr) {
      lexer_.fail(result.offset,
                  fmt::format("the output '{}' must be a tensor, got {}", result.name, to_string(result.value)));
    }
    located(result.offset, [&] { description_.output(result.name, *value); });
  }

  /// Runs `action`, and adds the line and column to its error.
  template <class Action>
  std::invoke_result_t<Action> located(std::size_t offset, const Action& action) const {
    try {
      return action();
    } catch (const InputError& error) {
      lexer_.fail(offset, error.what());
    }
  }

  static const std::string& text_of(const Token& token) { return std::get<std::string>(token.value); }

  [[nodiscard]] bool at(Token::Type type) const { return current_.type == type; }
  [[nodiscard]] Token following() const { return Lexer(lexer_).next(); }
  Token take() { return std::exchange(current_, lexer_.next()); }

  bool accept(Token::Type type) {
    if (!at(type)) return false;
    take();
    return true;
  }

  Token expect(Token::Type type, std::string_view expected) {
    if (!at(type)) unexpected(expected);
    return take();
  }

  void skip_separators() {
    while (at(separator)) take();
  }

  [[noreturn]] void unexpected(std::string_view expected) const {
    std::string found = fmt::format("'{:.40}'", current_.spelling);
    if (current_.spelling.empty()) found = at(end) ? "the end of the text" : "the end of the line";
    lexer_.fail(current_.offset, fmt::format("expected {}, got {}", expected, found));
  }

  Lexer lexer_;
  std::set<std::string> scalars_;
  Token current_;
  Description description_;
  std::map<std::string, Argument> names_;
  // Applied at the end, so that a mark does not decide the order of the inputs. Each comes with its offset.
  std::vector<std::pair<std::size_t, std::function<void()>>> marks_;
  std::vector<Named> last_;  // the outputs if there is no return
};

}  // namespace

Description parse(std::string_view text, const std::vector<std::string>& scalars) {
  if (text.size() > kMaxTextBytes) {
    throw InputError(fmt::format("chain text may have at most {} bytes, got {}", kMaxTextBytes, text.size()));
  }
  Description description = Parser(text, scalars).parse();
  std::vector<std::string_view> names;
  for (const ChainInput& input : description.inputs()) names.push_back(input.name);
  for (const std::string& scalar : scalars) {
    if (std::find(names.begin(), names.end(), scalar) == names.end()) {
      throw InputError(
          fmt::format("the chain has no input '{}' to take as a scalar{}", scalar, suggest_or_list(scalar, names)));
    }
  }
  return description;
}

}  // namespace fusechain::chain
