// Runs cases on every core, and goes on after a failure. Each is printed as it happens, with the line that repeats it.
#pragma once

#include <functional>
#include <vector>

#include <fusechain/target.hpp>

#include "api/plan_table.hpp"
#include "kernels/case.hpp"
#include "kernels/trial.hpp"

namespace fusechain::test {

std::vector<Verdict> run_on_emulator(const std::vector<Case>& cases);
/// Lets `tamper` change the source of each kernel first, and prints nothing.
Verdict run_tampered(const Case& test, const std::function<void(std::string&)>& tamper);
/// Goes through the public Runtime. After a device error, which ruins the context, the remaining cases fail unrun.
std::vector<Verdict> run_on_gpu(const std::vector<Case>& cases);
/// Only plans and compiles, for an H100. That needs no GPU, and finds what NVRTC refuses but the emulator takes.
std::vector<Verdict> compile_for_gpu(const std::vector<Case>& cases);

/// As the library plans it.
api::PlanTable::Match plan_case(const Case& test, const Target& target);
/// Calls `run`, which may throw and may fill in the plan, and prints the failure if there is one.
Verdict attempt(const Case& test, const plan::Plan& plan, const std::function<Verdict()>& run);

}  // namespace fusechain::test
