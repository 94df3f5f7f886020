// Comparing results with float64.
#pragma once

#include <cstdint>
#include <string>

#include <fusechain/chain.hpp>
#include <fusechain/evaluate.hpp>

#include "cli/array.hpp"

namespace fusechain::cli {

/// How far a result is from float64.
struct Comparison {
  std::int64_t elements = 0;  ///< how many were compared
  /// The largest |got - expected| / (|expected| + root mean square of expected). Infinite where only one of the two
  /// is finite, or where integers differ.
  double error = 0;
  double relative_l2 = 0;  ///< leaving out the NaNs and infinities that match
  double tolerance = 0;
  std::int64_t worst_index = 0;
  double worst_got = 0;
  double worst_expected = 0;

  [[nodiscard]] bool passed() const { return error <= tolerance; }
};

/// `integers` are the sample's values without rounding, if the chain computes integers.
Comparison compare(const Array& result, const Sample& expected, double tolerance,
                   const std::vector<std::int64_t>& integers = {});

/// The error to accept, which follows the coarsest format among the inputs, results, casts and products.
double default_tolerance(const Chain& chain, const Arrays& inputs, const Arrays& results, bool tf32_products);

}  // namespace fusechain::cli
