#include "codegen/wgmma.hpp"

namespace fusechain::codegen {

void write_wgmma(Writer& out, int width) {
  constexpr int kOtherOperands = 7;
  const int sums = width / 2;
  std::vector<std::string> names;
  std::vector<std::string> others;
  std::vector<std::string> constraints;
  for (int i = 0; i < sums; ++i) names.push_back(fmt::format("%{}", i));
  for (int i = 0; i < kOtherOperands; ++i) others.push_back(std::to_string(sums + i));
  for (int done = 0, size = 64; done < sums; done += size) {
    while (done + size > sums) size /= 2;
    constraints.push_back(fmt::format("FC_D{}({})", size, done));
  }
  out.line("// Inline PTX names each of an instruction's {} sums.", sums);
  out.line("FC_WGMMA_WIDTH({}, \"{}\", {}, {})", width, join(names, ","), join(others, ", "), join(constraints, ", "));
  out.blank();
}

}  // namespace fusechain::codegen
