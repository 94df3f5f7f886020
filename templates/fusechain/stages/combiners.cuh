// Combiners summarise a group of values. A default state is the empty group, `add` takes in a thread's values where
// they are `valid`, and `merge` joins two states. The same four steps serve every scope from a thread to the grid.
#pragma once

#include "fusechain/core/functions.cuh"

namespace fc {

FC_DEVICE float plus(float a, float b) { return a + b; }
FC_DEVICE float times(float a, float b) { return a * b; }
template <class Int>
FC_DEVICE Int plus(Int a, Int b) {
  return wrapping_add(a, b);
}
template <class Int>
FC_DEVICE Int times(Int a, Int b) {
  return wrapping_mul(a, b);
}

template <class Number>
struct Sum {
  Number state[1] = {0};

  template <int N>
  FC_DEVICE void add(const Number (&values)[N], const bool (&valid)[N]) {
    Number batch = valid[0] ? values[0] : 0;  // summed apart, so that a long loop rounds N times less often
#pragma unroll
    for (int i = 1; i < N; ++i) batch = plus(batch, valid[i] ? values[i] : 0);
    merge({batch});
  }
  FC_DEVICE void merge(const Sum& other) { state[0] = plus(state[0], other.state[0]); }
  FC_DEVICE Number sum() const { return state[0]; }
};

template <class Number>
struct Multiply {
  Number state[1] = {1};

  template <int N>
  FC_DEVICE void add(const Number (&values)[N], const bool (&valid)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) merge({valid[i] ? values[i] : 1});
  }
  FC_DEVICE void merge(const Multiply& other) { state[0] = times(state[0], other.state[0]); }
  FC_DEVICE Number product() const { return state[0]; }
};

template <class Number, bool Largest>
struct Extreme {
  Number state[1] = {of_nothing()};

  static FC_DEVICE Number of_nothing() {
    if constexpr (kIsInteger<Number>)
      return static_cast<Number>((~as_unsigned(Number{}) >> 1) + Largest);
    else
      return Largest ? -infinity() : infinity();
  }
  template <int N>
  FC_DEVICE void add(const Number (&values)[N], const bool (&valid)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (valid[i]) merge({values[i]});
    }
  }
  FC_DEVICE void merge(const Extreme& other) {
    state[0] = Largest ? maximum(state[0], other.state[0]) : minimum(state[0], other.state[0]);
  }
  FC_DEVICE Number max() const { return state[0]; }
  FC_DEVICE Number min() const { return state[0]; }
};

template <class Number>
using Max = Extreme<Number, true>;
template <class Number>
using Min = Extreme<Number, false>;

// Count, mean and sum of squared deviations. Every sum is of distances from a mean, so a large mean cancels nothing
// and a constant group has a variance of exactly zero.
struct Moments {
  float state[3] = {0.0f, 0.0f, 0.0f};

  // Comes before each `add`, and matters only while the state is empty. A single value would do as the first centre,
  // unless it were an outlier. The mean of a quarter of them is near enough even then.
  template <int N>
  FC_DEVICE void centre(const float (&values)[N], const bool (&valid)[N]) {
    if (!is_empty()) return;
    constexpr int kSample = (N + 3) / 4;
    float pivot = 0.0f;
#pragma unroll
    for (int i = N - 1; i >= 0; --i) pivot = valid[i] ? values[i] : pivot;
    float sum = 0.0f;
#pragma unroll
    for (int i = 1; i < kSample; ++i) sum += valid[i] ? subtract(values[i], pivot) : 0.0f;
    state[1] = fmaf(sum, 1.0f / kSample, pivot);
  }

  template <int N>
  FC_DEVICE void add(const float (&values)[N], const bool (&valid)[N]) {
    auto& [count, mean, squares] = state;
    float added = 0.0f;
    float sum = 0.0f;
    float sum_of_squares = 0.0f;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float distance = valid[i] ? subtract(values[i], mean) : 0.0f;
      added += valid[i];
      sum += distance;
      sum_of_squares = fmaf(distance, distance, sum_of_squares);
    }
    count += added;
    const float shift = sum * fast_reciprocal(fmaxf(count, 1.0f));
    mean += shift;
    squares += fmaf(-sum, shift, sum_of_squares);
  }

  FC_DEVICE void merge(const Moments& other) {
    auto& [count, mean, squares] = state;
    const auto& [other_count, other_mean, other_squares] = other.state;
    const float weight = count == 0.0f ? 1.0f : other_count * fast_reciprocal(count + other_count);
    const float distance = other_mean - mean;
    squares += fmaf(distance * (count * weight), distance, other_squares);
    mean = fmaf(distance, weight, mean);
    count += other_count;
  }

  FC_DEVICE bool is_empty() const { return state[0] == 0.0f; }
  FC_DEVICE void take_count(const Moments& other) { state[0] = other.state[0]; }
  FC_DEVICE float mean() const { return state[1]; }
  FC_DEVICE float variance() const { return maximum(state[2], 0.0f) * fast_reciprocal(state[0]); }
};

// The largest value, and the sum of exp(value - peak). A NaN shows in the sum alone.
struct LogSumExp {
  float state[2] = {-infinity(), 0.0f};

  template <int N>
  FC_DEVICE void add(const float (&values)[N], const bool (&valid)[N]) {
    auto& [largest, sum] = state;
    const float before = largest;
#pragma unroll
    for (int i = 0; i < N; ++i) largest = valid[i] ? fmaxf(largest, values[i]) : largest;
    float batch = 0.0f;
#pragma unroll
    for (int i = 0; i < N; ++i) batch += valid[i] ? fast_exp(subtract(values[i], peak())) : 0.0f;
    sum = fmaf(sum, fast_exp(subtract(before, peak())), batch);
  }

  FC_DEVICE void merge(const LogSumExp& other) {
    auto& [largest, sum] = state;
    const float before = largest;
    largest = fmaxf(largest, other.state[0]);
    sum = sum * fast_exp(subtract(before, peak())) + other.state[1] * fast_exp(subtract(other.state[0], peak()));
  }

  FC_DEVICE float peak() const { return is_finite(state[0]) ? state[0] : 0.0f; }
  FC_DEVICE float exp_sum() const { return state[1]; }
  FC_DEVICE float log_sum_exp() const { return peak() + logf(exp_sum()); }
};

// A state is several floats, or one integer.
template <class Combiner>
using Field = decltype(+Combiner::state[0]);
template <class Combiner>
inline constexpr int kFields = sizeof(Combiner) / sizeof(Field<Combiner>);

}  // namespace fc
