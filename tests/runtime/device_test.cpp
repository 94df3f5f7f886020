#include <fusechain/device.hpp>
#include <fusechain/environment.hpp>
#include <fusechain/error.hpp>

#include "fake_gpu.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

void check_buffers() {
  DeviceBuffer source(std::vector<int>{1, 2, 3, 4});
  DeviceBuffer copy(source.size());
  copy.fill(0xff);
  copy.copy_from(DevicePointer(source).advanced(sizeof(int)), 2 * sizeof(int));
  CHECK(copy.to_vector<int>() == std::vector{2, 3, -1, -1});
  CHECK(copy.address() % 256 == 0);

  copy = std::move(source);
  CHECK(copy.to_vector<int>() == std::vector{1, 2, 3, 4});
  CHECK(DeviceBuffer(0).to_vector<int>().empty());

  std::vector<int> host(5);
  CHECK_THROWS_WITH(copy.upload(host.data(), 20), "upload: expected at most 16 bytes, got 20");
  CHECK_THROWS_AS(copy.download(host.data(), 20), InputError);
  CHECK_THROWS_AS(copy.copy_from(DeviceBuffer(4), 8), InputError);
}

void check_timer() {
  DeviceBuffer buffer(1 << 24);
  DeviceTimer timer;
  CHECK_THROWS_AS(timer.milliseconds(), InputError);
  timer.start();
  buffer.fill(0);
  timer.stop();
  CHECK(timer.milliseconds() > 0);
}

}  // namespace

TEST_CASE("buffers and timers work, and leave nothing behind") {
  const FakeGpu gpu;
  check_buffers();
  check_timer();
  CHECK(gpu.allocations.empty());
  CHECK(gpu.refusals.empty());
  CHECK(FakeGpu::context_stack().empty());
}

TEST_CASE("buffers and timers work on the GPU", "[gpu]") {
  check_buffers();
  check_timer();
  CHECK_THROWS_WITH(DeviceBuffer(std::size_t{1} << 50), ContainsSubstring("CUDA_ERROR_OUT_OF_MEMORY"));
}

TEST_CASE("the environment lists the driver's version and GPUs") {
  const Target ampere{
      .arch = 86, .sm_count = 84, .shared_bytes_per_block = 99 << 10, .max_cluster_size = 1, .l2_bytes = 6 << 20};
  const FakeGpu gpu({Target{}, ampere}, 12040);
  const Environment found = environment();
  CHECK(gpu_available());
  CHECK(found.driver_version == "12.4");
  CHECK_FALSE(found.nvrtc_version.empty());
  REQUIRE(found.devices.size() == 2);
  CHECK(found.devices[0].target == Target{});
  CHECK(found.devices[1].target == ampere);
  CHECK(found.devices[1].name == "Fake GPU");
}

TEST_CASE("an old driver, or one with no GPU, is an error that names the version") {
  CHECK_THROWS_WITH(FakeGpu({Target{}}, 11080), ContainsSubstring("of CUDA 12.0"));
  CHECK_THROWS_WITH(FakeGpu(std::vector<Target>{}), "the driver for CUDA 13.0 reports no device");
}

}  // namespace fusechain::test
