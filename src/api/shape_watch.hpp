#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"
#include "process/lifetime.hpp"

namespace fusechain::api {

/// Notices a chain whose shapes never settle, which pays for a compile again and again.
class ShapeWatch {
 public:
  static constexpr std::size_t kShapesBeforeWarning = 128;

  /// Records one plan of the chain with this text; the ranges of a varying extent count as one shape. Returns a
  /// warning at most once per chain.
  std::optional<std::string> record(std::string_view chain_text, const std::vector<ir::GraphInput>& inputs);

 private:
  struct History {
    std::set<std::size_t> shapes;                          ///< a hash of each set of specs
    std::map<std::string, std::set<std::int64_t>> traits;  ///< the values that each extent and stride has taken
    bool warned = false;
  };

  process::Mutex mutex_;
  std::map<std::size_t, History> histories_;  ///< by the hash of the chain's text
};

}  // namespace fusechain::api
