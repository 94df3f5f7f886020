#include "cli/npy_header.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <vector>

#include <fusechain/error.hpp>

namespace fusechain::cli {
namespace {

/// Reads the few Python literals that a header holds. None of them nests.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("'{}'", token));
  }

  /// Calls `read_item` for each of the comma-separated items between two brackets.
  template <class ReadItem>
  void items(std::string_view open, std::string_view close, ReadItem read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) fail("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool truth() {
    if (accept("True")) return true;
    if (accept("False")) return false;
    fail("True or False");
  }

  std::int64_t extent() {
    skip_space();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) fail("an extent from 0 to 2^63 - 1");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // as Python 2 wrote them
    return value;
  }

  static std::string excerpt(std::string_view text) {
    std::string shown(text.substr(0, 24));
    const auto unprintable = [](unsigned char c) { return std::isprint(c) == 0; };
    std::replace_if(shown.begin(), shown.end(), unprintable, '?');
    return shown;
  }

 private:
  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  [[noreturn]] void fail(std::string_view expected) const {
    throw InputError(fmt::format("damaged header: expected {}, got \"{}\"", expected, excerpt(rest_)));
  }

  std::string_view rest_;
};

struct ElementType {
  NumberKind kind;
  int size;
};

std::string type_code(ElementType type) { return fmt::format("{}{}", static_cast<char>(type.kind), type.size); }

ElementType element_type_of(std::string_view descr) {
  using enum NumberKind;
  std::vector<ElementType> known = {{boolean, 1}};
  for (const int size : {2, 4, 8, static_cast<int>(sizeof(long double))}) known.push_back({floating, size});
  for (const int size : {1, 2, 4, 8}) known.insert(known.end(), {{integer, size}, {unsigned_integer, size}});

  const std::string_view code = descr.find_first_of("<>=|") == 0 ? descr.substr(1) : descr;
  for (const ElementType type : known) {
    if (code == type_code(type)) return type;
  }
  throw InputError(fmt::format("expected floats, integers or bools, got dtype '{}'", LiteralReader::excerpt(descr)));
}

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<std::int64_t>> shape;

  LiteralReader reader(text);
  reader.items("{", "}", [&] {
    const std::string_view key = reader.string();
    reader.expect(":");
    if (key == "descr") {
      if (reader.accept("[")) throw InputError("expected floats, integers or bools, got a structured dtype");
      descr = reader.string();
    } else if (key == "fortran_order") {
      fortran_order = reader.truth();
    } else if (key == "shape") {
      shape.emplace();
      reader.items("(", ")", [&] { shape->push_back(reader.extent()); });
    } else {
      throw InputError(fmt::format("damaged header: unknown key '{}'", LiteralReader::excerpt(key)));
    }
  });
  if (!descr || !fortran_order || !shape) throw InputError("damaged header: expected descr, fortran_order and shape");
  const ElementType type = element_type_of(*descr);
  return {type.kind, type.size, descr->starts_with('>'), *fortran_order, *shape};
}

std::string to_string(const NpyHeader& header) {
  std::string extents;
  for (const std::int64_t extent : header.shape) extents += fmt::format("{},", extent);
  return fmt::format("{{'descr': '{}{}', 'fortran_order': {}, 'shape': ({})}}", header.big_endian ? '>' : '<',
                     type_code({header.kind, header.element_size}), header.fortran_order ? "True" : "False", extents);
}

}  // namespace fusechain::cli
