// Rewrites of the graph whose pieces are then scheduled like any others.
#pragma once

#include <optional>

#include <fusechain/target.hpp>

#include "ir/graph.hpp"

namespace fusechain::plan {

/// Turns each transposed convolution with a stride into an ordinary one, whose further columns are the output's
/// positions within a stride. No kernel takes a Window with a spread, so this always applies. None if there is no such
/// product.
std::optional<ir::Graph> separate_phases(const ir::Graph& graph);

/// Turns each product that has too few tiles of 128 by `tile_columns` to fill the GPU, and a long K, into a batch of
/// shorter products and a float32 sum over that batch. None if there is no such product.
std::optional<ir::Graph> split_long_products(const ir::Graph& graph, const Target& target, int tile_columns);

/// Turns each product with very few rows into a sum of elementwise products. That is a stream over the weight, which
/// takes any alignment and computes its operands as it goes, so a pointwise prologue fuses. None if there is none.
std::optional<ir::Graph> stream_thin_products(const ir::Graph& graph);

/// Gives the operators that apply a statistic of a convolution with a short K a second copy of that convolution, so
/// that the first is only summarised and never stored. None if there is no such product.
std::optional<ir::Graph> repeat_cheap_convolutions(const ir::Graph& graph);

}  // namespace fusechain::plan
