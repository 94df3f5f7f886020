#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include <fusechain/chain.hpp>

#include "api/specialization.hpp"
#include "process/lifetime.hpp"

namespace fusechain::api {

/// What a Function is: one chain's most recently used specialisations.
class ProgramTable {
 public:
  /// One per slot, as for `lower_slots`.
  using Specs = std::span<const TensorSpec* const>;

  ProgramTable(std::shared_ptr<Services> services, const Chain& chain);

  [[nodiscard]] const Signature& signature() const { return signature_; }

  /// Plans a new one if need be, but compiles nothing. Finding an old one does not allocate.
  std::shared_ptr<Specialization> get(Specs specs, Stream stream);

 private:
  struct Entry {
    std::size_t hash;
    std::shared_ptr<Specialization> program;
    std::vector<bool> optional;  ///< by slot: whether leaving its spec out is known to give this program
  };

  [[nodiscard]] std::size_t hash_inputs(Specs specs) const;
  /// Needs `mutex_`. Marks what it finds as the most recently used.
  Entry* find(Specs specs, const Target& target);
  std::shared_ptr<Specialization> add(Specs specs, const Target& target);

  std::shared_ptr<Services> services_;
  Chain chain_;
  Signature signature_;
  process::Mutex mutex_;
  std::list<Entry> entries_;  ///< most recently used first
  std::unordered_multimap<std::size_t, std::list<Entry>::iterator> index_;
};

}  // namespace fusechain::api
