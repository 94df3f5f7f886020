#include <fusechain/device.hpp>

#include <algorithm>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "runtime/driver.hpp"
#include "runtime/queue.hpp"
#include "runtime/scopes.hpp"

namespace fusechain {
namespace {

namespace cu = runtime::cu;
using runtime::ContextScope;
using runtime::driver;

/// Calls a driver function whose last parameter is a stream, in the context of that stream.
template <class Call, class... Arguments>
void on_stream(Stream stream, std::string_view action, Call call, Arguments... arguments) {
  const ContextScope scope(driver(), stream.handle());
  driver().check(call(arguments..., stream.handle()), action);
}

/// Runs `release` in `context`, unless that is gone, as at exit, and has taken its resources with it.
template <class Release>
void release_in(cu::Context context, Release release) noexcept {
  const runtime::Driver* found = runtime::find_driver();
  if (found == nullptr || found->context_push(context) != cu::kSuccess) return;
  {
    const runtime::RelaxedCaptureScope relaxed(*found);
    release(*found);
  }
  found->context_pop(&context);
}

void require_room(std::string_view operation, std::size_t bytes, std::size_t available) {
  if (bytes > available)
    throw InputError(fmt::format("{}: expected at most {} bytes, got {}", operation, available, bytes));
}

}  // namespace

void Stream::synchronize() const { on_stream(*this, "finish the stream's work", driver().stream_synchronize); }

bool Stream::capturing() const { return runtime::Queue(driver(), handle_).capturing(); }

void Stream::keep_with_graph(std::shared_ptr<const void> resource) const {
  if (const runtime::Queue queue(driver(), handle_); queue.capturing()) queue.keep_with_graph(std::move(resource));
}

DeviceBuffer::DeviceBuffer(std::size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  const ContextScope scope(driver(), cu::Stream{});
  const runtime::RelaxedCaptureScope relaxed(driver());
  driver().check(driver().allocate(&address_, bytes), fmt::format("allocate {} bytes", bytes));
  context_ = scope.handle();
}

DeviceBuffer::DeviceBuffer(DeviceBuffer&& other) noexcept { *this = std::move(other); }

DeviceBuffer& DeviceBuffer::operator=(DeviceBuffer&& other) noexcept {
  if (this == &other) return *this;
  release();
  address_ = std::exchange(other.address_, 0);
  size_ = std::exchange(other.size_, 0);
  context_ = other.context_;
  return *this;
}

DeviceBuffer::~DeviceBuffer() { release(); }

void DeviceBuffer::release() const noexcept {
  if (address_ != 0) release_in(context_, [&](const runtime::Driver& api) { api.free(address_); });
}

void DeviceBuffer::upload(const void* host, std::size_t bytes, Stream stream) {
  require_room("upload", bytes, size_);
  if (bytes == 0) return;
  on_stream(stream, "copy to the GPU", driver().copy_to_device, address_, host, bytes);
  stream.synchronize();
}

void DeviceBuffer::download(void* host, std::size_t bytes, Stream stream) const {
  require_room("download", bytes, size_);
  if (bytes == 0) return;
  on_stream(stream, "copy from the GPU", driver().copy_to_host, host, address_, bytes);
  stream.synchronize();
}

void DeviceBuffer::fill(std::uint8_t byte, Stream stream) {
  if (size_ > 0) on_stream(stream, "fill a buffer", driver().fill, address_, byte, size_);
}

void DeviceBuffer::copy_from(DevicePointer source, std::size_t bytes, Stream stream) {
  require_room("copy_from", bytes, std::min(size_, source.capacity()));
  if (bytes > 0) on_stream(stream, "copy on the GPU", driver().copy_on_device, address_, source.address(), bytes);
}

class DeviceTimer::Event {
 public:
  Event() {
    const ContextScope scope(driver(), cu::Stream{});
    driver().check(driver().event_create(&handle_, 0), "create an event");
    context_ = scope.handle();
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {
    release_in(context_, [&](const runtime::Driver& api) { api.event_destroy(handle_); });
  }

  void record(Stream stream) {
    on_stream(stream, "record an event", driver().event_record, handle_);
    recorded_ = true;
  }

  [[nodiscard]] double milliseconds_since(const Event& start) const {
    if (!start.recorded_ || !recorded_) throw InputError("DeviceTimer: expected start and stop before milliseconds");
    const ContextScope scope(driver(), context_);
    driver().check(driver().event_synchronize(handle_), "finish the timed work");
    float elapsed = 0;
    driver().check(driver().event_elapsed(&elapsed, start.handle_, handle_), "read the timer");
    return elapsed;
  }

 private:
  cu::Context context_ = nullptr;
  cu::Event handle_ = nullptr;
  bool recorded_ = false;
};

DeviceTimer::DeviceTimer() : start_(std::make_unique<Event>()), stop_(std::make_unique<Event>()) {}
DeviceTimer::DeviceTimer(DeviceTimer&& other) noexcept = default;
DeviceTimer& DeviceTimer::operator=(DeviceTimer&& other) noexcept = default;
DeviceTimer::~DeviceTimer() = default;

void DeviceTimer::start(Stream stream) { start_->record(stream); }

void DeviceTimer::stop(Stream stream) { stop_->record(stream); }

double DeviceTimer::milliseconds() const { return stop_->milliseconds_since(*start_); }

}  // namespace fusechain
