#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "runtime/queue.hpp"

namespace fusechain::runtime {

/// The workspace of launches that bring none. Launches share a block only where a stream orders them: each stream has
/// its own, and so has each stream of each graph capture.
class ScratchPool {
  struct Block;
  struct StreamScratch;

 public:
  /// Streams can be destroyed without notice, so only this many of a context's most recent ones keep their blocks.
  static constexpr std::size_t kStreamsPerContext = 64;

  /// Held while a plan is enqueued, so that two threads on one stream cannot interleave their steps.
  struct Lease {
    cu::Address address = 0;
    std::shared_ptr<StreamScratch> scratch{};
    std::unique_lock<std::mutex> lock{};
  };

  [[nodiscard]] Lease acquire(const Queue& queue, std::size_t bytes);
  /// Retires the blocks of all the streams of `context`.
  void release(const Context& context);

 private:
  using Streams = std::map<unsigned long long, std::shared_ptr<StreamScratch>>;

  static std::shared_ptr<Block> allocate(Context& context, std::size_t bytes);
  std::shared_ptr<StreamScratch> scratch_of(const Queue& queue);
  cu::Address acquire_for_capture(const Queue& queue, std::size_t bytes);

  std::mutex streams_mutex_;
  std::map<const Context*, Streams> streams_;
  std::uint64_t clock_ = 0;

  std::mutex captures_mutex_;
  std::map<std::pair<std::uint64_t, cu::Stream>, std::weak_ptr<Block>> captures_;  ///< the graphs own these
};

}  // namespace fusechain::runtime
