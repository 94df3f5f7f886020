#include "parameters.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>
#include <nanobind/stl/string_view.h>

#include <fusechain/error.hpp>

#include "framework.hpp"

namespace fusechain::python {

Parameters::Parameters(std::string text) : text_(std::move(text)) {
  const Chain chain = Chain::parse(text_);
  inputs_ = chain.inputs();
  outputs_ = chain.outputs();
  auto input = inputs_.begin();
  for (const std::string& name : chain.constants()) {
    input = std::ranges::find(input, inputs_.end(), name, &ChainInput::name);
    constants_.push_back(static_cast<std::size_t>(input - inputs_.begin()));
  }
}

Parameters::Parameters(const Program& program) {
  for (const Slot& slot : program.slots()) {
    if (slot.kind == Slot::Kind::output) {
      outputs_.push_back(slot.name);
    } else {
      inputs_.push_back({slot.name, slot.kind == Slot::Kind::scalar});
    }
  }
}

std::vector<nb::handle> Parameters::bind(const nb::args& args, const nb::kwargs& kwargs, bool takes_out) const {
  if (args.size() > inputs_.size()) {
    throw InputError(
        fmt::format("expected at most {} arguments ({}), got {}", inputs_.size(), input_list(), args.size()));
  }
  std::vector<nb::handle> objects(inputs_.size() + (takes_out ? outputs_.size() : 0));
  for (std::size_t slot = 0; slot < args.size(); ++slot) objects[slot] = args[slot];

  for (const auto& [key, value] : kwargs) {
    const auto keyword = nb::cast<std::string_view>(key);
    const auto input =
        std::find_if(inputs_.begin(), inputs_.end(), [&](const ChainInput& each) { return each.name == keyword; });
    if (input != inputs_.end()) {
      nb::handle& object = objects[static_cast<std::size_t>(input - inputs_.begin())];
      if (object.is_valid()) refuse(keyword, "it is given both by position and by keyword");
      object = value;
    } else if (takes_out && keyword == "out") {
      bind_out(value, objects);
    } else {
      refuse(keyword, "the chain has no such input; it takes " + input_list());
    }
  }
  for (std::size_t slot = 0; slot < inputs_.size(); ++slot) {
    if (!objects[slot].is_valid()) refuse(name(slot), "it is missing; the chain takes " + input_list());
  }
  return objects;
}

void Parameters::bind_out(nb::handle out, std::vector<nb::handle>& objects) const {
  if (out.is_none()) return;
  const bool is_tuple = nb::isinstance<nb::tuple>(out);
  if (const std::size_t given = is_tuple ? nb::len(out) : 1; given != outputs_.size()) {
    refuse("out", fmt::format("expected a tuple of {}, with a tensor or None for each output, got {}", outputs_.size(),
                              is_tuple ? fmt::format("a tuple of {}", given) : nb::inst_name(out).c_str()));
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const nb::handle item = is_tuple ? PyTuple_GetItem(out.ptr(), static_cast<Py_ssize_t>(i)) : out;
    if (!item.is_none()) objects[inputs_.size() + i] = item;
  }
}

const std::string& Parameters::name(std::size_t slot) const {
  return slot < inputs_.size() ? inputs_[slot].name : outputs_[slot - inputs_.size()];
}

std::vector<std::string> Parameters::scalars(const std::vector<nb::handle>& objects) const {
  std::vector<std::string> names;
  for (std::size_t slot = 0; slot < inputs_.size(); ++slot) {
    if (is_number(objects[slot])) {
      names.push_back(name(slot));
    } else if (inputs_[slot].is_scalar) {
      refuse(name(slot), fmt::format("expected a number, got {}", nb::inst_name(objects[slot]).c_str()));
    }
  }
  return names;
}

std::string Parameters::input_list() const {
  std::string list;
  for (const ChainInput& input : inputs_) list += (list.empty() ? "" : ", ") + input.name;
  return list.empty() ? "nothing" : list;
}

}  // namespace fusechain::python
