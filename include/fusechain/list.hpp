#pragma once

#include <initializer_list>
#include <span>

namespace fusechain {

/// A parameter that takes a braced list, a vector, an array or a span, without copying. Like a span it owns nothing,
/// so it is no type for a variable.
template <class T>
class List : public std::span<const T> {
 public:
  using std::span<const T>::span;
  List() = default;
  List(std::span<const T> items) : std::span<const T>(items) {}
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
};

}  // namespace fusechain
