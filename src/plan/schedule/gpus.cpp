#include "plan/schedule/gpus.hpp"

#include <algorithm>
#include <array>

namespace fusechain::plan {
namespace {

/// The only generation that has been measured. The others use its timings, scaled by their SMs.
constexpr Timings kHopper;

constexpr Target card(int arch, int sm_count, int shared_kib, int max_cluster_size, std::int64_t l2_mib) {
  return {arch, sm_count, 1024, shared_kib * 1024, max_cluster_size, l2_mib << 20};
}

constexpr std::array kGpus = {
    Gpu{card(80, 108, 163, 1, 40), 2048, false, false, kHopper},    // A100
    Gpu{card(86, 84, 99, 1, 6), 1536, false, false, kHopper},       // A40
    Gpu{card(87, 16, 163, 1, 4), 1536, false, false, kHopper},      // Orin
    Gpu{card(89, 142, 99, 1, 96), 1536, false, false, kHopper},     // L40S
    Gpu{Target{}, 2048, true, true, kHopper},                       // H100
    Gpu{card(100, 148, 227, 16, 126), 2048, false, true, kHopper},  // B200
    Gpu{card(103, 148, 227, 16, 126), 1536, false, true, kHopper},  // B300
    Gpu{card(110, 20, 227, 8, 32), 1536, false, true, kHopper},     // Thor
    Gpu{card(120, 188, 99, 8, 128), 1536, false, true, kHopper},    // RTX PRO 6000
    Gpu{card(121, 48, 99, 8, 24), 1536, false, true, kHopper},      // GB10
};
constexpr Gpu kAnyOther = {card(0, 8, 99, 1, 1), 1536, false, false, kHopper};

}  // namespace

std::span<const Gpu> gpus() { return kGpus; }

const Gpu& gpu_of(int arch) {
  const auto* found = std::ranges::find(kGpus, arch, [](const Gpu& gpu) { return gpu.card.arch; });
  return found != kGpus.end() ? *found : kAnyOther;
}

}  // namespace fusechain::plan
