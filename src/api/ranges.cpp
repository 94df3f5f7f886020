#include "api/ranges.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "chain/varying.hpp"
#include "plan/kernel/affine.hpp"
#include "process/interrupt.hpp"

namespace fusechain::api {
namespace {

constexpr std::size_t kMostPlans = 512;
constexpr std::size_t kMostCalls = 200'000;
/// So many values in a row include both those whose rows are aligned and those whose rows are not.
constexpr int kAlignments = 8;

/// Tries a few values of each range, and then a few from wherever the plans that it finds end.
class RangeWalk {
 public:
  RangeWalk(ProgramTable& programs, SlotSpecs example, std::span<const ExtentRange> ranges)
      : programs_(programs), example_(example), ranges_(ranges), values_(ranges.size()) {
    programs.plans().check_given(example);
    extents_ = chain::bind_extents(description_, example);
    for (std::size_t r = 0; r < ranges.size(); ++r) {
      check(ranges[r]);
      propose(r, ranges[r].least, ranges[r].step);
    }
  }

  std::vector<std::shared_ptr<Specialization>> run() {
    for (std::vector<std::set<std::int64_t>> before; std::exchange(before, values_) != values_ || tried_.empty();) {
      std::vector<std::int64_t> call;
      visit(before, call);
    }
    if (found_.empty()) std::rethrow_exception(last_error_);
    return std::move(found_);
  }

 private:
  void check(const ExtentRange& range) const {
    static_cast<void>(chain::parse_formulas(range.name)[0].value(extents_));  // refuses an unknown name
    if (std::ranges::count(ranges_, range.name, &ExtentRange::name) > 1 || !extents_.contains(range.name))
      throw InputError(fmt::format("expected one range for each name, got '{}'", range.name));
    if (range.least < 0 || range.step < 1 || std::max(range.most, range.step) > std::numeric_limits<int>::max() ||
        range.least > range.most - range.most % range.step) {
      throw InputError(fmt::format(
          "the range of '{}' must hold a multiple of its step from 0 to 2^31 - 1, got {} to {} in steps of {}",
          range.name, range.least, range.most, range.step));
    }
  }

  void propose(std::size_t r, std::int64_t from, std::int64_t step, int count = kAlignments) {
    step = std::lcm(step, ranges_[r].step);
    for (std::int64_t value = plan::round_up(std::max(from, ranges_[r].least), step);
         count-- > 0 && value <= ranges_[r].most; value += step)
      values_[r].insert(value);
  }

  void visit(const std::vector<std::set<std::int64_t>>& values, std::vector<std::int64_t>& call) {
    if (call.size() == values.size()) return try_call(call);
    for (const std::int64_t value : values[call.size()]) {
      call.push_back(value);
      visit(values, call);
      call.pop_back();
    }
  }

  void try_call(const std::vector<std::int64_t>& call) {
    if (!tried_.insert(call).second) return;
    if (tried_.size() > kMostCalls || found_.size() > kMostPlans) refuse_size();
    process::check_interrupt();
    for (std::size_t r = 0; r < call.size(); ++r) extents_[ranges_[r].name] = call[r];
    try {
      note(specialize());
    } catch (const InputError&) {  // the chain has no such call
      last_error_ = std::current_exception();
      for (std::size_t r = 0; r < call.size(); ++r) propose(r, call[r] + 1, 1, 1);
    }
  }

  std::shared_ptr<Specialization> specialize() {
    std::map<int, std::vector<std::int64_t>> shapes;
    for (const chain::Varying& mark : description_.varying()) {
      const Dims& shape = example_[mark.slot]->shape();
      shapes.try_emplace(mark.slot, shape.to_vector()).first->second[dim_of(mark, shape.size())] =
          mark.formula.value(extents_);
    }
    std::vector<const TensorSpec*> specs(example_.size());
    std::ranges::copy(example_.first(description_.inputs().size()), specs.begin());
    std::map<int, TensorSpec> changed;
    for (const auto& [slot, shape] : shapes) specs[slot] = &(changed[slot] = resized(*example_[slot], shape));
    return programs_.get(specs, {});
  }

  void note(const std::shared_ptr<Specialization>& program) {
    if (!executables_.insert(&program->executable()).second) return;
    found_.push_back(program);
    for (const auto& [served, value, fixed_by] : program->extents()) {
      const std::size_t r = std::ranges::find(ranges_, served.name, &ExtentRange::name) - ranges_.begin();
      if (r == ranges_.size()) continue;
      if (!fixed_by.empty()) cause_ = fmt::format(", since {} cannot take '{}' at launch", fixed_by, served.name);
      propose(r, served.least, served.step);
      propose(r, served.most + 1, 1);
      // A part of a cache that has grown to fill it is dense, which is another layout.
      const std::int64_t last = std::min(served.most, ranges_[r].most);
      if (has_gaps()) propose(r, std::max(served.least, last + 1 - kAlignments * ranges_[r].step), 1);
    }
  }

  [[nodiscard]] bool has_gaps() const {
    return std::ranges::any_of(description_.varying(), [&](const chain::Varying& mark) {
      const TensorSpec& spec = *example_[mark.slot];
      return std::cmp_greater(spec.bytes(), spec.elements() * size_of(spec.dtype()));
    });
  }

  [[noreturn]] void refuse_size() const {
    throw UnsupportedError(fmt::format("these ranges need more than {} plans, or {} calls to find them{}; narrow them",
                                       kMostPlans, kMostCalls, cause_));
  }

  ProgramTable& programs_;
  const chain::Description& description_ = programs_.plans().description();
  SlotSpecs example_;
  std::span<const ExtentRange> ranges_;
  chain::Extents extents_;
  std::vector<std::set<std::int64_t>> values_;  // to try, of each range
  std::set<std::vector<std::int64_t>> tried_;
  std::set<const Executable*> executables_;
  std::vector<std::shared_ptr<Specialization>> found_;
  std::exception_ptr last_error_;
  std::string cause_;
};

}  // namespace

TensorSpec resized(const TensorSpec& spec, const std::vector<std::int64_t>& shape) {
  std::vector<std::size_t> order(spec.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {},
                           [&](std::size_t dim) { return std::pair(spec.strides()[dim], spec.shape()[dim] > 1); });
  std::vector<std::int64_t> strides = spec.strides().to_vector();
  std::int64_t old_end = 1;
  std::int64_t end = 1;
  for (const std::size_t dim : order) {
    if (strides[dim] < old_end) continue;
    strides[dim] = strides[dim] == old_end ? end : std::max(strides[dim], end);
    old_end = spec.strides()[dim] * std::max<std::int64_t>(spec.shape()[dim], 1);
    end = strides[dim] * std::max<std::int64_t>(shape[dim], 1);
  }
  return {spec.dtype(), shape, strides};
}

std::vector<std::shared_ptr<Specialization>> plan_ranges(ProgramTable& programs, SlotSpecs example,
                                                         std::span<const ExtentRange> ranges) {
  return RangeWalk(programs, example, ranges).run();
}

}  // namespace fusechain::api
