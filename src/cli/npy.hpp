// NumPy's .npy files.
#pragma once

#include <string>

#include "cli/array.hpp"
#include "cli/file.hpp"
#include "cli/npy_header.hpp"

namespace fusechain::cli {

/// Reads versions 1 to 3: floats of any width, or bools, in either order and byte order. Faults in the file are
/// InputErrors that name it.
class NpyReader {
 public:
  /// Reads only the header.
  explicit NpyReader(const std::string& path);

  /// The contiguous spec nearest to the file's. Floats wider than `f32` become `f32`.
  [[nodiscard]] const TensorSpec& spec() const { return spec_; }
  /// Reads the data, once, converting it to `spec`, which must have the file's shape.
  Array read(const TensorSpec& spec);

 private:
  void check_data_size(std::uintmax_t bytes) const;

  InputFile file_;
  NpyHeader header_;
  TensorSpec spec_;
};

/// Writes in row-major order, and `bf16`, which NumPy lacks, as float32.
void write_npy(const std::string& path, const Array& array);

}  // namespace fusechain::cli
