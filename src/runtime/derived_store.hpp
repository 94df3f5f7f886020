#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "process/lifetime.hpp"
#include "runtime/loaded_plan.hpp"

namespace fusechain::runtime {

/// Owns what plans of one chain have derived from its constant inputs. Plans that derive a buffer alike share it.
class DerivedStore {
  using Block = std::shared_ptr<const Owned<cu::Address>>;

 public:
  /// The buffers of one plan, by their position in `LoadedPlan::derived()`.
  struct Buffers {
    std::vector<cu::Address> addresses;
    std::vector<Block> blocks;
  };

  explicit DerivedStore(std::set<int> constant_slots) : constant_slots_(std::move(constant_slots)) {}

  /// Runs the plan's preparation and waits for it, unless that was done for constants at these addresses. A graph that
  /// is being captured keeps the buffers alive; if there are none yet, it gets its own, and fills them on each replay.
  std::shared_ptr<const Buffers> acquire(const Queue& queue, const LoadedPlan& plan, const Operands& operands);
  void clear();
  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Made {
    Block block;
    std::size_t bytes;
  };
  /// What follows from one set of addresses.
  struct Generation {
    std::vector<cu::Address> constants;
    std::map<std::string, Made> by_recipe;
    std::map<std::weak_ptr<const LoadedPlan>, std::shared_ptr<const Buffers>, std::owner_less<>> by_plan;
  };

  std::shared_ptr<Generation> current(const Context& context, const Operands& operands);
  static std::shared_ptr<const Buffers> gather(Generation& generation, const LoadedPlan& plan);

  const std::set<int> constant_slots_;
  mutable process::Mutex mutex_;
  std::map<const Context*, std::shared_ptr<Generation>> generations_;
};

}  // namespace fusechain::runtime
