// What a file of saved programs holds. docs/saving.md has the format.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fusechain/extent_range.hpp>

#include "api/interface.hpp"
#include "api/variants.hpp"
#include "jit/compiled_kernel.hpp"
#include "plan/plan.hpp"

namespace fusechain::api::saved {

struct Plan {
  plan::Plan plan;
  std::vector<std::size_t> kernels;  ///< for each of its launches, a position in `Contents::kernels`
};

/// The calls that some plans serve.
struct Calls : Interface {
  Target target;
  std::vector<ir::Variable> variables;  ///< those of `extents` first
  std::vector<std::int64_t> values;     ///< of the variables, in the call that was saved
  std::vector<ExtentInfo> extents;
};

struct Program {
  Calls calls;
  std::vector<Plan> plans;
  Variants::Positions positions{};
};

struct Contents {
  std::string chain;
  MatmulMode matmul = MatmulMode::split;
  std::string release;                       ///< that wrote it
  std::vector<jit::CompiledKernel> kernels;  ///< without their PTX
  std::vector<Program> programs;
};

/// Thrown for bytes that no release has written.
struct Malformed {
  const char* what;
};
inline void require(bool condition, const char* what) {
  if (!condition) throw Malformed{what};
}

std::string encode(Contents contents);
/// The result may still refer to what it lacks: see `check`.
Contents decode(std::string_view bytes);
/// Requires that using the contents reaches nothing out of bounds on the host.
void check(const Contents& contents);

/// The values of the variables that give these specs, if there are any. A null spec asks for nothing, and a variable
/// that none decides keeps its saved value.
std::optional<std::vector<std::int64_t>> match(const Calls& calls, std::span<const TensorSpec* const> specs);

void write_file(const std::string& path, Contents contents);
/// Throws InputError, which says whether the file is of another kind, too new, cut short or altered.
Contents read_file(const std::string& path);

}  // namespace fusechain::api::saved
