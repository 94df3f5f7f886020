// Loads, stores and cp.async. The machine is not instrumented, so it asks AddressSanitizer about each address.
#include <sanitizer/asan_interface.h>

#include <cstdint>
#include <cstring>

#include "emulator/machine/threads.hpp"

namespace emu {

void check_access(const char* instruction, const void* address, int bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0) {
    fail("misaligned %s of %d bytes at %p", instruction, bytes, address);
  }
  if (void* outside = __asan_region_is_poisoned(const_cast<void*>(address), bytes)) {
    __asan_describe_address(outside);
    fail("out-of-bounds %s of %d bytes at %p", instruction, bytes, address);
  }
}

void load(void* registers, const void* address, int bytes, bool may_be_shared) {
  check_access("load", address, bytes);
  if (!may_be_shared && is_shared(address)) fail("a global load from shared memory");
  std::memcpy(registers, address, bytes);
}

void store(void* address, const void* registers, int bytes, bool may_be_shared) {
  check_access("store", address, bytes);
  if (!may_be_shared && is_shared(address)) fail("a global store to shared memory");
  std::memcpy(address, registers, bytes);
}

const float* in_peer(const float* shared, int rank) {
  return reinterpret_cast<const float*>(peer(rank, "mapa").shared + (shared_address(shared) - kSharedBase));
}

void store_to_peer(float* shared, int rank, float value) {
  store(const_cast<float*>(in_peer(shared, rank)), &value, sizeof value, true);
}

// The destination holds garbage until the wait, so that reading it early shows, and so does reusing it early.
void copy_async(void* shared, const void* global, int bytes, bool valid) {
  if (!is_shared(shared)) fail("copy_async to an address outside shared memory");
  check_access("copy_async", shared, bytes);
  if (valid) check_access("copy_async", global, bytes);
  std::memset(shared, kGarbageByte, bytes);
  self().copies.push_back({shared, valid ? global : nullptr, bytes, self().copy_groups});
}

void commit_copies() { ++self().copy_groups; }

void wait_copies(int pending) {
  auto& copies = self().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < self().copy_groups - pending; ++copy) {
    if (copy->from != nullptr) {
      std::memcpy(copy->to, copy->from, copy->bytes);
    } else {
      std::memset(copy->to, 0, copy->bytes);
    }
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace emu
