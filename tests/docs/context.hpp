// The names that a fragment of C++ in the docs may take for granted. A fragment may also declare them anew.
#pragma once

#include <vector>

#include <fusechain/fusechain.hpp>

namespace fc = fusechain;

extern fc::Chain chain;
extern fc::Value x, w, b;
extern fc::Runtime runtime;
extern std::vector<fc::NamedSpec> specs;
extern void *d_x, *d_w, *d_b, *d_y, *d_out;
extern const void* host_pointer;
extern CUstream_st* stream;
