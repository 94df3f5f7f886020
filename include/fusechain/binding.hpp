// The ways to give a chain's inputs and outputs their shapes and their data.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>

#include <fusechain/device.hpp>
#include <fusechain/tensor_spec.hpp>

namespace fusechain {

/// The spec of an input or output, by name.
struct NamedSpec {
  std::string name;
  TensorSpec spec;
};

/// What a scalar input accepts: any number but a 64-bit unsigned one, which is how CUDA spells an address.
template <class T>
concept Number = std::is_arithmetic_v<T> && !(std::is_unsigned_v<T> && sizeof(T) == sizeof(unsigned long long));

/// The address of a tensor, or the value of a scalar input.
class Argument {
 public:
  /// A null address.
  Argument() = default;
  /// The address of a tensor's first element.
  template <class T>
  requires(std::convertible_to<const T&, DevicePointer> && !Number<T>) Argument(const T& pointer) : pointer_(pointer) {}
  /// The value of a scalar, rounded to float32.
  template <Number T>
  Argument(T number) : number_(static_cast<float>(number)), is_number_(true) {}

  /// Which of the two it holds.
  [[nodiscard]] bool is_number() const { return is_number_; }
  /// The address, which is null for a number.
  [[nodiscard]] const DevicePointer& pointer() const { return pointer_; }
  /// The number as a kernel receives it, which is zero for an address.
  [[nodiscard]] float number() const { return number_; }

 private:
  DevicePointer pointer_;
  float number_ = 0;
  bool is_number_ = false;
};

/// An argument of a Program, by name.
struct Binding {
  std::string_view name;
  Argument argument;
};

/// A tensor in device memory, which it does not own.
struct TensorView {
  DevicePointer data;
  TensorSpec spec;
};

/// An argument of a Function, by name: a tensor, or the value of a scalar input.
struct ViewBinding {
  ViewBinding(std::string_view tensor, const TensorView& view) : name(tensor), argument(view.data), spec(view.spec) {}
  template <Number T>
  ViewBinding(std::string_view scalar, T number) : name(scalar), argument(number) {}

  std::string_view name;
  Argument argument;
  TensorSpec spec;  ///< unused for a scalar
};

/// Scratch memory that the caller lends to one launch. It starts at a multiple of 256 bytes and may hold anything.
struct Workspace {
  /// None: the runtime supplies it.
  Workspace() = default;
  /// `size` bytes from `start` on.
  Workspace(DevicePointer start, std::size_t size) : data(start), bytes(size) {}
  /// A whole buffer.
  Workspace(const DeviceBuffer& buffer) : data(buffer), bytes(buffer.size()) {}

  DevicePointer data;
  std::size_t bytes = 0;
};

}  // namespace fusechain
