#include <array>

#include <fmt/core.h>

#include <fusechain/error.hpp>
#include <fusechain/target.hpp>

namespace fusechain {
namespace {

constexpr Target card(int arch, int sm_count, int shared_kib, int max_cluster_size, std::int64_t l2_mib) {
  return {.arch = arch,
          .sm_count = sm_count,
          .shared_bytes_per_block = shared_kib * 1024,
          .max_cluster_size = max_cluster_size,
          .l2_bytes = l2_mib << 20};
}

constexpr std::array kCards = {
    card(80, 108, 163, 1, 40),     // A100
    card(86, 84, 99, 1, 6),        // A40
    card(87, 16, 163, 1, 4),       // Orin
    card(89, 142, 99, 1, 96),      // L40S
    Target{},                      // H100
    card(100, 148, 227, 16, 126),  // B200
    card(103, 148, 227, 16, 126),  // B300
    card(120, 188, 99, 8, 128),    // RTX PRO 6000
    card(121, 48, 99, 8, 24),      // GB10
};

}  // namespace

Target Target::named(std::string_view arch) {
  std::string known;
  for (const Target& target : kCards) {
    if (arch == to_string(target) || (target.arch == 90 && arch == "sm_90a")) return target;
    known += (known.empty() ? "" : ", ") + to_string(target);
  }
  throw InputError(fmt::format("unknown architecture '{}': expected one of {}", arch, known));
}

std::string to_string(const Target& target) { return fmt::format("sm_{}", target.arch); }

}  // namespace fusechain
