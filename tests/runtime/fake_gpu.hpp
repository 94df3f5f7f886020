// A stand-in for the CUDA driver. It runs no kernels; it records what it is asked, and refuses what the real one
// refuses: calls without a context, foreign or unloaded functions, and allocating or loading during a capture. Its
// occupancy queries ignore a context's share of the SMs, as nothing says that the real ones do not.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fusechain/target.hpp>

#include "runtime/driver.hpp"

namespace fusechain::test {

namespace cu = runtime::cu;

/// While one exists, it is the library's driver.
class FakeGpu {
 public:
  /// A kernel launch or a fill.
  struct Work {
    std::string kernel;  ///< empty for a fill
    cu::Stream stream = nullptr;
    cu::Context context = nullptr;
    unsigned blocks = 0;
    unsigned threads = 0;
    unsigned shared_bytes = 0;
    unsigned cluster_size = 0;  ///< zero if the attribute is absent
    bool cooperative = false;
    cu::Address address = 0;  ///< of a fill
    std::size_t bytes = 0;    ///< of a fill
  };

  explicit FakeGpu(std::vector<Target> devices = {Target{}}, int version = 13000);
  FakeGpu(const FakeGpu&) = delete;
  FakeGpu& operator=(const FakeGpu&) = delete;
  ~FakeGpu();

  [[nodiscard]] const runtime::Driver& driver() const { return *driver_; }

  cu::Context create_context(int device = 0);
  /// A view of device 0's primary context, with its id, that has only these SMs. Older drivers report no group size.
  cu::Context create_green_context(int sm_count, int group_size);
  /// A context of an MPS client that is limited by its affinity, or else by its share of the threads.
  cu::Context create_mps_context(int sm_count, bool by_affinity);
  /// Gives the handle a new identity, as destroying a context and creating another may.
  void recreate(cu::Context context);
  /// Null for the primary context of device 0.
  cu::Stream create_stream(cu::Context context = nullptr);
  /// The calling thread's stack of contexts.
  static std::vector<cu::Context>& context_stack();

  void begin_capture(cu::Stream stream);
  /// Null if the capture was invalidated.
  cu::Graph end_capture(cu::Stream stream);
  void destroy(cu::Graph graph);

  // What the tests set.
  int resident_clusters = 7;
  int resident_blocks_per_sm = 1;
  bool refuse_modules = false;
  bool record_work = true;
  std::size_t memory_limit = std::size_t{1} << 32;
  std::function<void(void** parameters)> on_launch;
  std::function<float(const Work&)> milliseconds = [](const Work&) { return 1.0F; };

  // What the tests read, once their threads have finished.
  std::vector<Work> work;
  std::map<cu::Address, std::size_t> allocations;
  int modules_loaded = 0;  ///< ever
  int modules_live = 0;
  int maps_encoded = 0;
  int occupancy_queries = 0;
  std::vector<std::string> refusals;

 private:
  struct State;
  struct Entries;

  std::unique_ptr<State> state_;
  std::optional<runtime::Driver> driver_;
};

}  // namespace fusechain::test
