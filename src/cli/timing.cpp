#include "cli/timing.hpp"

#include <algorithm>
#include <vector>

namespace fusechain::cli {
namespace {

constexpr std::size_t kEvictionBytes = std::size_t{512} << 20;
constexpr int kWarmUpCalls = 3;

template <class Enqueue>
double median_milliseconds(int repeats, Enqueue enqueue) {
  DeviceBuffer eviction(kEvictionBytes);
  DeviceTimer timer;
  std::vector<double> times;
  for (int call = -kWarmUpCalls; call < repeats; ++call) {
    eviction.fill(0);  // also keeps the GPU busy while the host enqueues the call
    timer.start();
    enqueue();
    timer.stop();
    const double time = timer.milliseconds();
    if (call >= 0) times.push_back(time);
  }
  std::sort(times.begin(), times.end());
  return (times[(repeats - 1) / 2] + times[repeats / 2]) / 2;
}

}  // namespace

Timing measure(const Program& program, const DeviceCall& call, int repeats) {
  Timing timing{.repeats = repeats};
  for (const Slot& slot : program.slots()) {
    const int passes = slot.kind == Slot::Kind::scalar ? 0 : slot.kind == Slot::Kind::updated ? 2 : 1;
    timing.bytes += passes * static_cast<std::int64_t>(slot.spec.bytes());
  }
  for (const LaunchInfo& launch : program.launches()) {
    ++timing.launches;
    timing.flops += launch.flops;
  }
  timing.milliseconds = median_milliseconds(repeats, [&] { call.launch(); });

  const DeviceBuffer source(timing.bytes / 2);
  DeviceBuffer destination(source.size());
  timing.copy_milliseconds = median_milliseconds(repeats, [&] { destination.copy_from(source, source.size()); });
  return timing;
}

}  // namespace fusechain::cli
