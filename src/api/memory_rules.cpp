#include "api/memory_rules.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "api/signature.hpp"
#include "plan/plan.hpp"
#include "runtime/inline_array.hpp"

namespace fusechain::api {
namespace {

using Address = unsigned long long;

bool ranges_meet(Address a, std::size_t a_bytes, Address b, std::size_t b_bytes) {
  return a < b ? b - a < a_bytes : a - b < b_bytes;
}

std::size_t byte_stride(const TensorSpec& spec, std::size_t dim) {
  return static_cast<std::size_t>(spec.strides()[dim]) * static_cast<std::size_t>(size_of(spec.dtype()));
}

/// How many bytes from its start a tensor reaches when addresses are taken modulo `period`.
std::size_t width_within(const TensorSpec& spec, std::size_t period) {
  auto width = static_cast<std::size_t>(size_of(spec.dtype()));
  for (std::size_t dim = 0; dim < spec.rank(); ++dim) {
    width += byte_stride(spec, dim) % period * static_cast<std::size_t>(spec.shape()[dim] - 1);
  }
  return width;
}

/// Whether two tensors keep to different parts of a common row, as two column ranges of one matrix do.
bool interleave(Address a, const TensorSpec& a_spec, Address b, const TensorSpec& b_spec) {
  for (std::size_t dim = 0; dim < a_spec.rank(); ++dim) {
    const std::size_t period = byte_stride(a_spec, dim);
    if (period == 0) continue;
    const std::size_t gap = (b % period + period - a % period) % period;
    if (width_within(a_spec, period) <= gap && gap + width_within(b_spec, period) <= period) return true;
  }
  return false;
}

}  // namespace

MemoryRules::MemoryRules(const std::vector<Slot>& slots, MayAlias may_alias, std::size_t workspace_bytes)
    : may_alias_(std::move(may_alias)), workspace_bytes_(workspace_bytes) {
  for (std::size_t index = 0; index < slots.size(); ++index) {
    const Slot& slot = slots[index];
    if (slot.kind == Slot::Kind::scalar || slot.spec.elements() == 0) continue;
    tensors_.push_back({slot, index, slot.spec.bytes(), slot.kind != Slot::Kind::input});
  }
}

void MemoryRules::check(std::span<const Argument> arguments, const Workspace& workspace) const {
  for (const Tensor& tensor : tensors_) check_pointer(tensor, arguments[tensor.index].pointer());
  check_overlaps(arguments);
  if (workspace_bytes_ > 0 && (workspace.data.address() != 0 || workspace.bytes != 0))
    check_workspace(workspace, arguments);
}

bool MemoryRules::has_room(const Workspace& workspace, std::span<const Argument> arguments, std::size_t bytes) const {
  if (bytes <= workspace_bytes_) return true;
  const Address start = workspace.data.address();
  const auto meets = [&](const Tensor& tensor) {
    return ranges_meet(start, bytes, arguments[tensor.index].pointer().address(), tensor.bytes);
  };
  return start % plan::kWorkspaceAlignment == 0 && std::min(workspace.bytes, workspace.data.capacity()) >= bytes &&
         std::ranges::none_of(tensors_, meets);
}

bool MemoryRules::all_aligned(std::span<const Argument> arguments, std::size_t alignment) const {
  Address bits = 0;
  for (const Tensor& tensor : tensors_) bits |= arguments[tensor.index].pointer().address();
  return (bits & (alignment - 1)) == 0;
}

void MemoryRules::check_pointer(const Tensor& tensor, const DevicePointer& pointer) {
  const TensorSpec& spec = tensor.slot.spec;
  const auto element_bytes = static_cast<Address>(size_of(spec.dtype()));
  if (pointer.address() == 0) {
    throw InputError(fmt::format("{}: expected a pointer to {}, got null", describe(tensor.slot), to_string(spec)));
  }
  if ((pointer.address() & (element_bytes - 1)) != 0) {
    throw InputError(fmt::format("{}: expected an address that is a multiple of {} for {}, got {:#x}",
                                 describe(tensor.slot), element_bytes, to_string(spec.dtype()), pointer.address()));
  }
  if (pointer.capacity() < tensor.bytes) {
    throw InputError(fmt::format("{}: expected {} bytes for {}, got a buffer with {}", describe(tensor.slot),
                                 tensor.bytes, to_string(spec), pointer.capacity()));
  }
}

// In the order of their addresses, each tensor meets only those that start within it.
void MemoryRules::check_overlaps(std::span<const Argument> arguments) const {
  runtime::InlineArray<std::pair<Address, const Tensor*>> storage(tensors_.size());
  const auto sorted = storage.span();
  for (std::size_t i = 0; i < sorted.size(); ++i)
    sorted[i] = {arguments[tensors_[i].index].pointer().address(), &tensors_[i]};
  std::sort(sorted.begin(), sorted.end());
  for (auto first = sorted.begin(); first != sorted.end(); ++first) {
    for (auto next = first + 1; next != sorted.end() && next->first - first->first < first->second->bytes; ++next) {
      const auto [earlier, later] = std::minmax(first->second, next->second);
      if (later->written) {
        check_apart(*later, *earlier, arguments);
      } else if (earlier->written) {
        check_apart(*earlier, *later, arguments);
      }
    }
  }
}

void MemoryRules::check_apart(const Tensor& written, const Tensor& other, std::span<const Argument> arguments) const {
  const Address a = arguments[written.index].pointer().address();
  const Address b = arguments[other.index].pointer().address();
  const bool may_alias = may_alias_(written.index, other.index);
  if (a == b ? may_alias : interleave(a, written.slot.spec, b, other.slot.spec)) return;
  throw InputError(fmt::format("{} ({} bytes at {:#x}) overlaps {} ({} bytes at {:#x}): expected separate memory{}",
                               describe(written.slot), written.bytes, a, describe(other.slot), other.bytes, b,
                               may_alias ? ", or the very same address" : ""));
}

void MemoryRules::check_workspace(const Workspace& workspace, std::span<const Argument> arguments) const {
  const Address start = workspace.data.address();
  if (start == 0 || start % plan::kWorkspaceAlignment != 0) {
    throw InputError(fmt::format("workspace: expected an address that is a nonzero multiple of {}, got {:#x}",
                                 plan::kWorkspaceAlignment, start));
  }
  if (const std::size_t bytes = std::min(workspace.bytes, workspace.data.capacity()); bytes < workspace_bytes_) {
    throw InputError(fmt::format("workspace: expected {} bytes, got {}", workspace_bytes_, bytes));
  }
  for (const Tensor& tensor : tensors_) {
    if (ranges_meet(start, workspace_bytes_, arguments[tensor.index].pointer().address(), tensor.bytes)) {
      throw InputError(fmt::format("the workspace overlaps {}: expected separate memory", describe(tensor.slot)));
    }
  }
}

}  // namespace fusechain::api
