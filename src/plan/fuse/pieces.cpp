// A concatenation inside a kernel. Pieces that are all in memory are one load, which picks its array. Otherwise every
// point computes every piece and keeps one, which pays only for a few cheap ones.
#include <algorithm>

#include "plan/fuse/kernel_builder.hpp"

namespace fusechain::plan {
namespace {

constexpr std::size_t kMostComputedPieces = 8;
constexpr int kMostPieceInstructions = 48;
/// With fewer elements a launch costs more than the instructions do, so a piece may have this many.
constexpr std::int64_t kFewElements = 1 << 20;
constexpr int kMostSmallPieceInstructions = 128;

/// The index within a piece that starts at `start`.
Index shifted(Index index, int dim, const Size& start, const ir::Shape& shape) {
  index[dim] = shape[dim] == 1 ? Affine() : index[dim] + Affine(-start);
  return index;
}

}  // namespace

std::optional<Access> KernelBuilder::access_to_pieces(ir::NodeId node, const Index& index) const {
  const int dim = graph_[node].as<ir::Concat>()->dim;
  std::vector<Segment> pieces;
  for (Size start = 0; const ir::NodeId piece : graph_[node].operands) {
    const std::optional<Placement> placement = ledger_.find(piece);
    if (!placement || (!pieces.empty() && placement->array.dtype != pieces[0].array.dtype)) return std::nullopt;
    const ir::Shape& shape = graph_[piece].shape;
    const Index within = shifted(index, dim, start, shape);
    pieces.push_back({start, placement->array, placement->access(within, shape, axes_).offset});
    start += shape[dim];
  }
  Access access = {pieces[0].array, pieces[0].offset, {}, {pieces.begin() + 1, pieces.end()}, index[dim]};
  for (std::size_t each = 0; each < index.size(); ++each)
    require(access.bounds, {index[each], graph_[node].shape[each]}, axes_);
  // The first piece stands for all where the scheduler asks what moves, so it must not be the only broadcast.
  const auto moves_further = [&](const Segment& piece) { return (piece.offset.varies() & ~access.moves()) != 0; };
  return std::ranges::any_of(pieces, moves_further) ? std::nullopt : std::optional(access);
}

ValueId KernelBuilder::concatenate(ir::NodeId node, const Index& index, int depth) {
  const ir::Node& definition = graph_[node];
  const int dim = definition.as<ir::Concat>()->dim;
  if (is_static(index)) {
    if (std::optional<Access> access = access_to_pieces(node, index)) return intern(Load{std::move(*access)});
  }

  const bool is_small = ir::element_count(definition.shape).at_capacity() < kFewElements;
  const ValueId seam =
      position(index[dim], std::in_range<int>(2 * definition.shape[dim].at_capacity()) ? int32 : int64);
  ValueId result = 0;
  for (Size start = 0; const ir::NodeId piece : definition.operands) {
    const bool can_be_stored = !ledger_.find(piece, Reader::product) && graph_[piece].as<ir::Constant>() == nullptr;
    const Refusal refusal = {"it would be computed for the other pieces of a concatenation too",
                             {{piece, Reader::product}}};
    if (can_be_stored && definition.operands.size() > kMostComputedPieces) throw Refusal(refusal);
    const int before = instructions_;
    const ValueId own = value(piece, shifted(index, dim, start, graph_[piece].shape), depth);
    if (can_be_stored && instructions_ - before > (is_small ? kMostSmallPieceInstructions : kMostPieceInstructions))
      throw Refusal(refusal);

    if (start == 0) {
      result = own;
    } else {
      const ValueId is_earlier =
          intern(Apply{ir::Function::whole_less}, {seam, position(Affine(start), kernel_.values[seam].type)});
      const DType type = kernel_.values[own].type;
      result = intern(Apply{type == f32 ? ir::Function::select : ir::Function::whole_select, type},
                      {is_earlier, result, own});
    }
    start += graph_[piece].shape[dim];
  }
  return result;
}

}  // namespace fusechain::plan
