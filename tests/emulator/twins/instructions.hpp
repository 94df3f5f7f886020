// What the twins ask of the machine, the process that loads them. Every kernel includes this file, so it includes
// nothing. To add a primitive, write it in its twin; if it involves other threads, declare its work here.
#pragma once

namespace emu {

// The lanes of a warp.
inline constexpr int kLanes = 32;

/// The emulator's CUtensorMap. Dimensions are listed fastest first.
struct TensorMap {
  const char* base;
  long long extents[5];
  long long byte_strides[5];
  int box[3];  // the others are 1
  int rank;
  bool round_to_tf32;
  // Of an im2col map: where its windows start, along the three dimensions after the channels.
  bool has_windows;
  int first_start[3];
  int last_start[3];
  int steps[3];
};

struct WindowTap {
  int channel, x, y, z, image;
  unsigned short tap_x, tap_y, tap_z;
};

/// One kernel parameter: the member that matches its type is set.
struct Parameter {
  /// Converts to whichever pointer the kernel takes.
  struct Pointer {
    void* address;
    template <class T>
    operator T*() const {
      return static_cast<T*>(address);
    }
  };
  Pointer pointer;
  float scalar;
  int size;
  TensorMap map;
};

/// Those of the running kernel, which any of its functions may read.
inline const Parameter* launch_parameters;

/// What a compiled kernel exports.
struct Kernel {
  void (*run)(const Parameter*);
  int max_threads;
  int blocks_per_sm;
};

enum class Operands { f16, bf16, tf32, f8e4m3, f8e5m2 };

/// One thread's part of a wgmma instruction.
struct WarpgroupMma {
  Operands type;
  int n;
  float* d;
  bool accumulate;
  unsigned long long b;
  bool b_is_mn_major;
  unsigned long long a;  ///< zero if A is in registers
  bool a_is_mn_major;
  unsigned a_registers[4];
};

// threads.cpp
int thread_index();
int block_index();
char* shared_memory();
/// Fails unless `pointer` is in this block's shared memory.
unsigned shared_address(const void* pointer);

// barriers.cpp
void sync_threads(int id, int threads);
void sync_warp(const char* instruction);
void sync_warpgroup(const char* instruction);
float shuffle_xor(float value, int lane_mask);
void reject_index();
void cluster_arrive();
void cluster_wait();
void post_words(void* global, const unsigned* words);
void poll_words(unsigned* words, const void* global);

// memory.cpp
void load(void* registers, const void* address, int bytes, bool may_be_shared);
void store(void* address, const void* registers, int bytes, bool may_be_shared);
const float* in_peer(const float* shared, int rank);
void store_to_peer(float* shared, int rank, float value);
void copy_async(void* shared, const void* global, int bytes, bool valid);
void commit_copies();
void wait_copies(int pending);

// tma.cpp
void mbarrier_init(void* barrier, int arrivals);
void mbarrier_arrive(void* barrier, int expected_bytes);
void mbarrier_arrive_at(void* barrier, int rank);
void mbarrier_wait(void* barrier, unsigned parity);
void load_box(void* shared, const TensorMap& map, void* barrier, const int (&at)[5], int rank);
void multicast_box(void* shared, const TensorMap& map, void* barrier, int x, int y, int z, unsigned ranks);
void load_windows(void* shared, const TensorMap& map, void* barrier, const WindowTap& at);
void multicast_windows(void* shared, const TensorMap& map, void* barrier, const WindowTap& at, unsigned ranks);

// tensor_cores.cpp
void load_matrices(unsigned* matrices, const void* shared_row, bool transpose);
void warp_mma(Operands type, float* d, const unsigned* a, unsigned b0, unsigned b1);
void wgmma_fence();
void wgmma_issue(const WarpgroupMma& mma);
void wgmma_commit();
void wgmma_wait(int pending);

// numbers.cpp
unsigned to_f16(float value);
unsigned to_bf16(float value);
float from_f16(unsigned bits);

}  // namespace emu
