// The Python dictionary at the start of a .npy file, such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}.
#pragma once

#include <string>
#include <string_view>

#include <fusechain/tensor_spec.hpp>

namespace fusechain::cli {

/// By NumPy's letter for it.
enum class NumberKind : char { boolean = 'b', floating = 'f', integer = 'i', unsigned_integer = 'u' };

struct NpyHeader {
  NumberKind kind = NumberKind::floating;
  int element_size = 4;
  bool big_endian = false;
  bool fortran_order = false;
  Dims shape;
};

/// Throws InputError for anything but floats, integers or bools of up to 8 dimensions.
NpyHeader parse_npy_header(std::string_view text);
/// The inverse of `parse_npy_header`.
std::string to_string(const NpyHeader& header);

}  // namespace fusechain::cli
