#include "runtime/queue.hpp"

#include <utility>

#include <fusechain/error.hpp>

namespace fusechain::runtime {

Queue::Queue(const Driver& driver, cu::Stream stream)
    : scope_(driver, stream), context_(Context::of(driver, scope_.handle())), stream_(stream) {
  cu::Enum status = cu::kCaptureStatusNone;
  cu::Graph graph = nullptr;
  driver.check(driver.stream_capture_info(stream, &status, &capture_id_, &graph, nullptr, nullptr), "use the stream");
  if (status == cu::kCaptureStatusNone) return;
  if (status != cu::kCaptureStatusActive)
    throw DeviceError("could not use the stream: an earlier error has invalidated its capture");
  graph_ = graph;
}

void Queue::keep_with_graph(std::shared_ptr<const void> resource) const {
  using Reference = std::shared_ptr<const void>;
  auto* reference = new Reference(std::move(resource));
  void (*drop)(void*) = [](void* pointer) { delete static_cast<Reference*>(pointer); };

  cu::UserObject object = nullptr;
  cu::Result result = driver().user_object_create(&object, reference, drop, 1, cu::kUserObjectNoDestructorSync);
  if (result != cu::kSuccess) {
    drop(reference);
  } else {
    result = driver().graph_retain_object(graph_, object, 1, cu::kGraphUserObjectMove);
    if (result != cu::kSuccess) driver().user_object_release(object, 1);
  }
  driver().check(result, "attach a program to the captured graph");
}

}  // namespace fusechain::runtime
