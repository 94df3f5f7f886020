#include "runtime/sm_share.hpp"

#include <algorithm>

namespace fusechain::runtime {
namespace {

/// No partition separates the two SMs of a TPC.
constexpr int kSmallestGroup = 2;

/// Under MPS the attribute follows the limit of the process or the current context, and a context may have an affinity.
int mps_limit(const Driver& driver) {
  cu::Device device = 0;
  driver.check(driver.context_device(&device), "find the context's GPU");
  int count = 0;
  driver.check(driver.device_attribute(&count, cu::kDeviceSmCount, device), "read a GPU's attributes");

  cu::Affinity affinity{};
  if (driver.context_affinity == nullptr || driver.context_affinity(&affinity, cu::kAffinitySmCount) != cu::kSuccess)
    return count;
  return affinity.sm_count > 0 ? std::min(count, static_cast<int>(affinity.sm_count)) : count;
}

/// What a green context was given. Other contexts report the whole GPU, or nothing, which is all zeros here.
cu::Resource sm_resource(const Driver& driver, cu::Context context) {
  cu::Resource resource{};
  if (driver.context_resource == nullptr ||
      driver.context_resource(context, &resource, cu::kResourceSms) != cu::kSuccess)
    return {};
  return resource;
}

}  // namespace

SmShare current_share(const Driver& driver, cu::Context context) {
  const int limit = mps_limit(driver);
  const cu::Resource resource = sm_resource(driver, context);
  const int given = static_cast<int>(resource.sm_count);
  if (given > 0 && given < limit) return {given, std::max(static_cast<int>(resource.coscheduled_sms), kSmallestGroup)};
  if (limit < std::max(given, driver.current_device().target.sm_count)) return {limit, kSmallestGroup};
  return {limit};
}

}  // namespace fusechain::runtime
