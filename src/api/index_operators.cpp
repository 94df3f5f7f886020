// The C++ functions of the operators that find, read or write positions, and of those that draw random numbers.
#include <algorithm>

#include "api/record.hpp"

namespace fusechain {
namespace {

using api::Named;
using api::record;
using api::record_several;

Named named(const SliceOptions& o) { return {{"dim", o.dim}, {"start", o.start}, {"end", o.end}, {"step", o.step}}; }
Named named(const DropoutOptions& o) {
  return {{"p", o.p}, {"training", o.training}, {"seed", o.seed}, {"offset", o.offset}};
}

ValuesAndIndices record_pair(std::string_view name, const std::vector<api::Given>& positional) {
  const std::vector<Value> results = record_several(2, name, positional);
  return {results[0], results[1]};
}

}  // namespace

Value argmax(const Value& x, std::optional<std::int64_t> dim, bool keepdim) {
  return record("argmax", {x, dim, keepdim});
}
Value argmin(const Value& x, std::optional<std::int64_t> dim, bool keepdim) {
  return record("argmin", {x, dim, keepdim});
}
ValuesAndIndices max(const Value& x, std::int64_t dim, bool keepdim) { return record_pair("max", {x, dim, keepdim}); }
ValuesAndIndices min(const Value& x, std::int64_t dim, bool keepdim) { return record_pair("min", {x, dim, keepdim}); }
ValuesAndIndices cummax(const Value& x, std::int64_t dim) { return record_pair("cummax", {x, dim}); }
ValuesAndIndices cummin(const Value& x, std::int64_t dim) { return record_pair("cummin", {x, dim}); }
Value adaptive_avg_pool1d(const Value& x, const IntList& output_size) {
  return record("adaptive_avg_pool1d", {x, output_size});
}
Value adaptive_avg_pool2d(const Value& x, const IntList& output_size) {
  return record("adaptive_avg_pool2d", {x, output_size});
}
Value adaptive_avg_pool3d(const Value& x, const IntList& output_size) {
  return record("adaptive_avg_pool3d", {x, output_size});
}
Value adaptive_max_pool1d(const Value& x, const IntList& output_size) {
  return record("adaptive_max_pool1d", {x, output_size});
}
Value adaptive_max_pool2d(const Value& x, const IntList& output_size) {
  return record("adaptive_max_pool2d", {x, output_size});
}
Value adaptive_max_pool3d(const Value& x, const IntList& output_size) {
  return record("adaptive_max_pool3d", {x, output_size});
}
Value interpolate(const Value& x, const InterpolateOptions& options) {
  return record("interpolate", {x},
                {{"size", options.size},
                 {"scale_factor", options.scale_factor},
                 {"mode", options.mode},
                 {"align_corners", options.align_corners},
                 {"recompute_scale_factor", options.recompute_scale_factor}});
}
Value select(const Value& x, std::int64_t dim, const IntList& index) { return record("select", {x, dim, index}); }
Value slice(const Value& x, const SliceOptions& options) { return record("slice", {x}, named(options)); }
std::vector<Value> chunk(const Value& x, std::int64_t chunks, std::int64_t dim) {
  return record_several(static_cast<int>(std::clamp<std::int64_t>(chunks, -1, 1 << 30)), "chunk", {x, chunks, dim});
}
std::vector<Value> split(const Value& x, const IntList& sizes, std::int64_t dim) {
  const auto count = sizes.formulas.empty() ? std::ssize(sizes.values) : std::ranges::count(sizes.formulas, ',') + 1;
  return record_several(static_cast<int>(count), "split", {x, sizes, dim});
}
Value flip(const Value& x, const IntList& dims) { return record("flip", {x, dims}); }
Value roll(const Value& x, const IntList& shifts, const IntList& dims) {
  return record("roll", {x, shifts}, {{"dims", dims}});
}
Value cat(const std::vector<Value>& tensors, std::int64_t dim) { return record("cat", {tensors, dim}); }
Value stack(const std::vector<Value>& tensors, std::int64_t dim) { return record("stack", {tensors, dim}); }
Value pad(const Value& x, const IntList& pad, double value) { return pad_with(x, pad, {.value = value}); }
Value pad_with(const Value& x, const IntList& pad, const PadOptions& options) {
  return record("pad", {x, pad, options.mode, options.value});
}
Value arange(Chain& chain, const Limit& end, const ArangeOptions& options) {
  return record_several(1, "arange", {end}, {{"dtype", options.dtype}}, &chain)[0];
}
Value arange(Chain& chain, const Limit& start, const Limit& end, const Limit& step, const ArangeOptions& options) {
  return record_several(1, "arange", {start, end, step}, {{"dtype", options.dtype}}, &chain)[0];
}
Value tril(const Value& x, const IntList& diagonal) { return record("tril", {x, diagonal}); }
Value triu(const Value& x, const IntList& diagonal) { return record("triu", {x, diagonal}); }
Value one_hot(const Value& indices, const IntList& num_classes) { return record("one_hot", {indices, num_classes}); }
Value embedding(const Value& indices, const Value& weight) { return record("embedding", {indices, weight}); }
Value gather(const Value& x, std::int64_t dim, const Value& index) { return record("gather", {x, dim, index}); }
Value index_select(const Value& x, std::int64_t dim, const Value& index) {
  return record("index_select", {x, dim, index});
}
Value index(const Value& x, const std::vector<std::optional<Value>>& indices) { return record("index", {x, indices}); }
Value copy_(const Value& x, const Operand& src) { return record("copy_", {x, src}); }
Value slice_scatter(const Value& x, const Value& src, const SliceOptions& options) {
  return record("slice_scatter", {x, src}, named(options));
}
Value index_copy(const Value& x, std::int64_t dim, const Value& index, const Value& source) {
  return record("index_copy", {x, dim, index, source});
}
Value index_put(const Value& x, const std::vector<std::optional<Value>>& indices, const Operand& values) {
  return record("index_put", {x, indices, values});
}
Value scatter(const Value& x, std::int64_t dim, const Value& index, const Operand& src) {
  return record("scatter", {x, dim, index, src});
}
Value index_copy_(const Value& x, std::int64_t dim, const Value& index, const Value& source) {
  return record("index_copy_", {x, dim, index, source});
}
Value index_put_(const Value& x, const std::vector<std::optional<Value>>& indices, const Operand& values) {
  return record("index_put_", {x, indices, values});
}
Value scatter_(const Value& x, std::int64_t dim, const Value& index, const Operand& src) {
  return record("scatter_", {x, dim, index, src});
}
Value rand(Chain& chain, const IntList& size, const Operand& seed, const Operand& offset) {
  return record_several(1, "rand", {size, seed, offset}, {}, &chain)[0];
}
Value dropout(const Value& x, const DropoutOptions& options) { return record("dropout", {x}, named(options)); }
Value dropout1d(const Value& x, const DropoutOptions& options) { return record("dropout1d", {x}, named(options)); }
Value dropout2d(const Value& x, const DropoutOptions& options) { return record("dropout2d", {x}, named(options)); }
Value dropout3d(const Value& x, const DropoutOptions& options) { return record("dropout3d", {x}, named(options)); }

}  // namespace fusechain
