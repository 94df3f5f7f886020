#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <fusechain/binding.hpp>
#include <fusechain/program.hpp>

namespace fusechain::api {

/// What a program demands of the memory that a launch binds.
class MemoryRules {
 public:
  /// Whether a slot that is written may start at the same address as another.
  using MayAlias = std::function<bool(std::size_t written, std::size_t other)>;

  /// Nothing else that is written may overlap anything. It refers to `slots`.
  MemoryRules(const std::vector<Slot>& slots, MayAlias may_alias, std::size_t workspace_bytes);

  /// Throws InputError for a pointer that is null, misaligned for its dtype, too short or wrongly overlapping.
  void check(std::span<const Argument> arguments, const Workspace& workspace) const;
  /// Whether a workspace that passed `check` has so many bytes apart from every tensor.
  [[nodiscard]] bool has_room(const Workspace& workspace, std::span<const Argument> arguments, std::size_t bytes) const;
  /// Whether every tensor starts at a multiple of `alignment`, a power of two.
  [[nodiscard]] bool all_aligned(std::span<const Argument> arguments, std::size_t alignment) const;

 private:
  /// A slot that has elements.
  struct Tensor {
    const Slot& slot;
    std::size_t index;
    std::size_t bytes;
    bool written;
  };

  static void check_pointer(const Tensor& tensor, const DevicePointer& pointer);
  void check_overlaps(std::span<const Argument> arguments) const;
  void check_apart(const Tensor& written, const Tensor& other, std::span<const Argument> arguments) const;
  void check_workspace(const Workspace& workspace, std::span<const Argument> arguments) const;

  std::vector<Tensor> tensors_;
  MayAlias may_alias_;
  std::size_t workspace_bytes_;
};

}  // namespace fusechain::api
