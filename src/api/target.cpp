#include <fusechain/target.hpp>

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <fusechain/error.hpp>

#include "jit/nvrtc_library.hpp"
#include "plan/schedule/gpus.hpp"

namespace fusechain {

Target Target::named(std::string_view arch) {
  constexpr int kOldest = 80;
  constexpr int kPastNewest = 1000;
  std::vector<std::string> known;
  // Only a name that the table lacks needs NVRTC.
  for (const bool asks_nvrtc : {false, true}) {
    for (int number = kOldest; number < kPastNewest; ++number) {
      Target target = plan::gpu_of(number).card;
      const bool is_listed = std::exchange(target.arch, number) == number;
      if (asks_nvrtc ? is_listed || std::ranges::count(jit::nvrtc().archs, number) == 0 : !is_listed) continue;
      const std::string& name = known.emplace_back(to_string(target));
      if (arch == name || arch == name + "a" || arch == name + "f") return target;
    }
  }
  throw InputError(fmt::format("unknown architecture '{}': expected one of {}", arch, fmt::join(known, ", ")));
}

std::string to_string(const Target& target) { return fmt::format("sm_{}", target.arch); }

}  // namespace fusechain
