#pragma once

#include <vector>

#include <fusechain/binding.hpp>
#include <fusechain/program.hpp>

#include "allocator.hpp"
#include "framework.hpp"
#include "parameters.hpp"

namespace fusechain::python {

/// A constant input as the last call had it.
struct SeenConstant {
  const void* address = nullptr;
  std::int64_t version = 0;
  nb::object memory = nb::none();  ///< from `Framework::memory_of`

  /// Then another tensor may have come to have that address.
  [[nodiscard]] bool was_freed() const { return nb::isinstance<nb::weakref>(memory) && memory().is_none(); }
};

/// The arguments of one launch, and the library, GPU and stream that they imply.
///
/// The first tensor of a known library leads: the launch goes on that library's current stream, and results come from
/// its allocator. Tensors of any other library are guests, which DLPack orders before that stream.
class Call {
 public:
  /// `objects` is from Parameters::bind, and they must outlive the call.
  Call(const Parameters& parameters, const std::vector<nb::handle>& objects);

  [[nodiscard]] const Framework& leader() const { return *leader_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] Stream stream() const { return stream_; }
  /// The inputs, then the outputs that were given.
  [[nodiscard]] std::vector<ViewBinding> bindings() const;

  /// Refuses an argument that is not what its slot of `program` was planned for.
  void require_specs_of(const Program& program) const;

  /// Brings `seen`, which has an entry for each constant input, up to date, and returns whether it had changed.
  bool update(std::vector<SeenConstant>& seen) const;

  /// Notes whether the stream is being captured, if that matters. Needs a context of `device()` to be current.
  void look_for_capture();

  /// Supplies an output that was not given, and that must outlive the call.
  void set_output(std::size_t slot, nb::handle tensor);
  /// Enqueues `program`, all of whose slots must be filled by now.
  void launch(const Program& program, Allocator& workspaces) const;

 private:
  struct Operand {
    const Framework* framework = nullptr;  ///< null for a number, and for an output that was not given
    nb::handle object;
    Borrowed tensor;
    double number = 0;
  };

  [[nodiscard]] bool is_guest(const Operand& operand) const;
  void borrow(std::size_t slot, std::intptr_t stream);
  void give_tensors_to_graph() const;

  const Parameters& parameters_;
  std::vector<Operand> operands_;
  const Framework* leader_ = &Framework::generic();
  const std::string* first_on_device_ = nullptr;
  int device_ = 0;
  Stream stream_;
  bool has_guests_ = false;
  /// Whether the graph must own the call's memory, which its libraries would otherwise reuse between replays.
  bool graph_owns_memory_ = false;
};

}  // namespace fusechain::python
