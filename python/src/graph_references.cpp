#include "graph_references.hpp"

#include <atomic>
#include <memory>
#include <utility>

namespace fusechain::python {
namespace {

struct Reference {
  nanobind::object object;
  Reference* next = nullptr;
};

std::atomic<Reference*> unused = nullptr;

void mark_unused(Reference* reference) {
  reference->next = unused;
  while (!unused.compare_exchange_weak(reference->next, reference)) {
  }
}

}  // namespace

void keep_with_graph(Stream stream, nanobind::object object) {
  stream.keep_with_graph(std::shared_ptr<Reference>(new Reference{std::move(object)}, mark_unused));
}

void drop_unused_references() {
  if (unused == nullptr) return;
  for (Reference* reference = unused.exchange(nullptr); reference != nullptr;)
    delete std::exchange(reference, reference->next);
}

}  // namespace fusechain::python
