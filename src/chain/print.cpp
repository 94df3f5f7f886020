#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "chain/lexer.hpp"
#include "chain/operator.hpp"
#include "chain/text.hpp"

namespace fusechain::chain {
namespace {

/// Writes calls in their order. A call joins the pipe of the one before if it is that result's only user.
class Printer {
 public:
  explicit Printer(const Description& description) : description_(description), values_(description.steps().size()) {
    for (const ChainInput& input : description.inputs()) taken_.insert(input.name);
    for (const Output& output : description.outputs()) {
      Printed& printed = of(output.value);
      ++printed.uses;
      // Assigning early to the name of an input would hide that input from later statements.
      const bool is_free = taken_.insert(output.name).second;
      if (is_free && printed.name.empty()) printed.name = spell_name(output.name);
    }
    for (ValueId value{0}; value.index < std::ssize(values_); ++value.index) {
      const Step& step = description[value];
      if (step.op == nullptr) {
        of(value).name = spell_name(description.inputs()[static_cast<std::size_t>(step.slot)].name);
        continue;
      }
      if (step.result > 0) continue;
      calls_.push_back(value);
      for (const Argument& argument : step.arguments) {
        for (const ValueId used : values_in(argument)) ++of(used).uses;
      }
    }
  }

  std::string print() {
    std::string pipe;
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      const ValueId value = calls_[i];
      if (pipe.empty()) pipe = spell(description_[value], 0);
      pipe += " -> " + spell_call(description_[value]);
      if (description_[value].results > 1) {
        assign(name_results(value), std::exchange(pipe, {}));
        continue;
      }
      const bool is_last = i + 1 == calls_.size();
      if (!is_last && of(value).uses == 1 && description_[calls_[i + 1]].arguments[0] == Argument(value)) continue;
      if (is_last && is_sole_output(value)) {
        const std::string name = spell_name(description_.outputs()[0].name);
        return declarations() + marks() + body_ + (name == "out" ? "" : name + " = ") + pipe;
      }
      assign(name_results(value), std::exchange(pipe, {}));
    }
    const std::string returned = name_outputs();
    return declarations() + marks() + body_ + (returned.empty() ? "return" : "return " + returned);
  }

 private:
  struct Printed {
    std::string name;
    int uses = 0;
    bool mentioned = false;
  };

  Printed& of(ValueId value) { return values_[static_cast<std::size_t>(value.index)]; }

  [[nodiscard]] bool is_sole_output(ValueId value) const {
    return description_.outputs().size() == 1 && description_.outputs()[0].value == value;
  }

  std::string fresh_name() {
    std::string name;
    do {
      name = fmt::format("t{}", ++temporaries_);
    } while (taken_.contains(name));
    return name;
  }

  std::string name_results(ValueId first) {
    std::string names;
    for (ValueId value = first; value.index < first.index + description_[first].results; ++value.index) {
      if (of(value).name.empty()) of(value).name = fresh_name();
      names += (names.empty() ? "" : ", ") + of(value).name;
    }
    return names;
  }

  void assign(const std::string& name, const std::string& value) { body_ += fmt::format("{} = {}\n", name, value); }

  std::string spell(const Step& step, std::size_t position) {
    const Argument& argument = step.arguments[position];
    const std::string text = spell(argument);
    const bool reads_as_integer =
        std::holds_alternative<double>(argument) && text.find_first_not_of("-0123456789") == std::string::npos;
    return reads_as_integer && decides_dtype(step.op->parameters[position].kind) ? text + ".0" : text;
  }

  std::string spell(const Argument& argument) {
    if (const auto* list = std::get_if<Values>(&argument)) {
      std::string items;
      for (const std::optional<ValueId>& item : *list)
        items += (items.empty() ? "" : ", ") + (item ? spell(*item) : "none");
      return "[" + items + "]";
    }
    const auto* value = std::get_if<ValueId>(&argument);
    if (value == nullptr) return to_string(argument);
    if (const Step& step = description_[*value]; step.op == nullptr && !of(*value).mentioned) {
      of(*value).mentioned = true;
      if (step.slot == inputs_met_in_order_) ++inputs_met_in_order_;
    }
    return of(*value).name;
  }

  /// Required arguments and operands go by position until a default is skipped; the rest go by name.
  std::string spell_call(const Step& step) {
    std::string list;
    bool by_position = true;
    for (std::size_t i = 1; i < step.arguments.size(); ++i) {
      const Parameter& parameter = step.op->parameters[i];
      const bool is_default = step.arguments[i] == parameter.fallback;
      by_position = by_position && !is_default &&
                    (!parameter.fallback || parameter.kind == Kind::tensor || parameter.kind == Kind::operand);
      if (is_default) continue;
      if (!list.empty()) list += ", ";
      if (!by_position) list += fmt::format("{}=", parameter.name);
      list += spell(step, i);
    }
    return list.empty() ? std::string(step.op->name) : fmt::format("{}({})", step.op->name, list);
  }

  /// Binds the outputs that do not have their names yet, and lists all of them.
  std::string name_outputs() {
    std::string aliases;
    std::string list;
    for (const Output& output : description_.outputs()) {
      const std::string name = spell_name(output.name);
      list += (list.empty() ? "" : ", ") + name;
      std::string source = of(output.value).name;
      if (source == name) continue;
      if (description_[output.value].op == nullptr) {  // another output may be about to take this input's name
        source = fresh_name();
        assign(source, spell(output.value));
      }
      aliases += fmt::format("{} = {}\n", name, source);
    }
    body_ += aliases;
    return list;
  }

  /// Nothing if the statements alone imply the inputs and their order.
  [[nodiscard]] std::string declarations() const {
    const std::vector<ChainInput>& inputs = description_.inputs();
    const bool has_scalars = std::any_of(inputs.begin(), inputs.end(), [](const ChainInput& x) { return x.is_scalar; });
    if (!has_scalars && inputs_met_in_order_ == std::ssize(inputs)) return {};
    std::string text;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (i == 0 || inputs[i - 1].is_scalar != inputs[i].is_scalar) text += inputs[i].is_scalar ? "scalar " : "input ";
      text += spell_name(inputs[i].name);
      text += i + 1 < inputs.size() && inputs[i + 1].is_scalar == inputs[i].is_scalar ? ", " : "\n";
    }
    return text;
  }

  [[nodiscard]] std::string marks() const {
    const auto name_of = [&](int slot) {
      return spell_name(description_.inputs()[static_cast<std::size_t>(slot)].name);
    };
    std::string text;
    for (const auto& [slot, dim, formula] : description_.varying())
      text += fmt::format("varying {}({}={})\n", name_of(slot), dim, to_string(Argument(formula.text)));
    for (const int slot : description_.constants()) text += fmt::format("constant {}\n", name_of(slot));
    return text;
  }

  const Description& description_;
  std::vector<Printed> values_;
  std::vector<ValueId> calls_;
  std::set<std::string> taken_;
  std::string body_;
  int temporaries_ = 0;
  int inputs_met_in_order_ = 0;
};

}  // namespace

std::string print(const Description& description) { return Printer(description).print(); }

}  // namespace fusechain::chain
