#pragma once

#include <cstdint>
#include <memory>

#include "runtime/context.hpp"
#include "runtime/scopes.hpp"

namespace fusechain::runtime {

/// A caller's stream for the length of one call: its context is current, and whether it is being captured is known.
class Queue {
 public:
  Queue(const Driver& driver, cu::Stream stream);

  [[nodiscard]] const Driver& driver() const { return context_.driver(); }
  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] cu::Stream stream() const { return stream_; }

  [[nodiscard]] bool capturing() const { return graph_ != nullptr; }
  /// Unique within the process. Only while capturing.
  [[nodiscard]] std::uint64_t capture_id() const { return capture_id_; }
  /// Keeps `resource` alive as long as the graph being captured, its copies and their launches. Its destructor must not
  /// call the driver.
  void keep_with_graph(std::shared_ptr<const void> resource) const;

 private:
  ContextScope scope_;
  Context& context_;
  cu::Stream stream_;
  cu::Graph graph_ = nullptr;
  std::uint64_t capture_id_ = 0;
};

}  // namespace fusechain::runtime
