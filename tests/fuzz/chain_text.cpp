// Any text is refused as bad input, or else prints stably; and any chain lowers, or is refused as bad input.
#include <array>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include <fusechain/error.hpp>

#include "chain/lower.hpp"
#include "chain/text.hpp"

namespace fusechain::chain {
namespace {

/// The first letter of an input's name picks its spec, so the fuzzer varies shapes too.
Specs specs_for(const Description& description) {
  constexpr std::array kSpecs = {"f32:2x4x6x6", "f16:4",     "bool:6",     "f32",
                                 "f32:6x6",     "f32:2x4x0", "bf16:2x4x6", "f32:4x4x3x3"};
  Specs specs;
  for (const ChainInput& input : description.inputs()) {
    const auto letter = static_cast<unsigned char>(input.name[0]);
    if (!input.is_scalar) specs[input.name] = TensorSpec::parse(kSpecs[letter % kSpecs.size()]);
  }
  return specs;
}

void try_text(std::string_view text) {
  std::optional<Description> description;
  try {
    description = parse(text);
    lower(*description, specs_for(*description));
  } catch (const InputError&) {
    if (!description) return;
  }
  const std::string printed = print(*description);
  if (print(parse(printed)) != printed) std::abort();
}

}  // namespace
}  // namespace fusechain::chain

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fusechain::chain::try_text({reinterpret_cast<const char*>(data), size});
  return 0;
}
