#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "cli/array.hpp"

namespace fusechain::test {

inline std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

inline cli::Array array_of(const TensorSpec& spec, const std::vector<double>& values) {
  cli::Array array(spec);
  for (std::int64_t i = 0; i < spec.elements(); ++i) array.set(i, values.at(i));
  return array;
}

inline std::vector<double> values_of(const cli::Array& array) {
  std::vector<double> values;
  for (std::int64_t i = 0; i < array.spec().elements(); ++i) values.push_back(array.get(i));
  return values;
}

inline std::vector<std::int64_t> integers_of(const cli::Array& array) {
  std::vector<std::int64_t> integers;
  for (std::int64_t i = 0; i < array.spec().elements(); ++i) integers.push_back(array.element(i).whole());
  return integers;
}

}  // namespace fusechain::test
