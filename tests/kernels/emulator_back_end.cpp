#include <fmt/core.h>

#include <algorithm>
#include <exception>

#include <fusechain/error.hpp>

#include "codegen/emit.hpp"
#include "emulator/process.hpp"
#include "emulator/runner.hpp"
#include "kernels/back_ends.hpp"

namespace fusechain::test {
namespace {

// So small that tensors of a few thousand elements need a cluster, the grid or a split.
Target target_for(const Case& test, const ir::Graph& graph) {
  if (test.target == "h100") return {};
  if (test.target != "tiny90" && test.target != "tiny80") {
    throw InputError(fmt::format("expected the target tiny90, tiny80 or h100, but got '{}'", test.target));
  }
  const bool is_hopper = test.target == "tiny90";
  const bool has_product = std::any_of(graph.nodes().begin(), graph.nodes().end(),
                                       [](const ir::Node& node) { return node.as<ir::Contract>() != nullptr; });
  return {.arch = is_hopper ? 90 : 80,
          .sm_count = 4,
          .max_threads_per_block = has_product ? 640 : 64,
          .shared_bytes_per_block = has_product ? 96 << 10 : 4 << 10,
          .max_cluster_size = is_hopper ? 4 : 1,
          .l2_bytes = 64 << 10};
}

emu::Program make_program(const Case& test, const std::function<void(std::string&)>& tamper) {
  const ir::Graph graph = test.lower();
  emu::Program program;
  program.target = target_for(test, graph);
  api::PlanTable::Match match = plan_case(test, program.target);
  program.plan = match.executable->variants().get(!test.misaligned, true);
  program.variables = std::move(match.variables);
  for (const plan::Launch* launch : program.plan.launches()) {
    codegen::Source source = codegen::emit(*launch);
    if (tamper) tamper(source.text);
    program.units.emplace_back(source, launch->arguments);
  }
  return program;
}

Verdict run(const Case& test, const emu::Program& program) {
  const Trial trial(test);
  const auto replay = [&](std::uint64_t seed) {
    emu::Bindings bindings = trial.before({&program.plan, 1});
    emu::run(program, bindings, seed);
    return bindings;
  };
  const emu::Bindings after = replay(test.seed);
  Verdict verdict = trial.judge(program.plan, after);
  if (test.repeat && replay(~test.seed) != after) verdict.failure += "another order of threads gave other bits\n";
  if (!verdict.failure.empty()) {
    for (const emu::Unit& unit : program.units) verdict.failure += "source: " + unit.source_file().string() + '\n';
  }
  return verdict;
}

}  // namespace

Verdict run_tampered(const Case& test, const std::function<void(std::string&)>& tamper) {
  const emu::Program program = make_program(test, tamper);
  if (const auto complaints = emu::compile(program.units); !complaints.empty())
    throw emu::Fault(complaints.begin()->second);
  return run(test, program);
}

std::vector<Verdict> run_on_emulator(const std::vector<Case>& cases) {
  std::vector<emu::Program> programs(cases.size());
  std::vector<std::exception_ptr> errors(cases.size());
  emu::parallel_for(cases.size(), [&](std::size_t i) {
    try {
      programs[i] = make_program(cases[i], nullptr);
    } catch (...) {
      errors[i] = std::current_exception();
    }
  });

  std::vector<emu::Unit> units;
  for (const emu::Program& program : programs) units.insert(units.end(), program.units.begin(), program.units.end());
  const auto complaints = emu::compile(units);

  std::vector<Verdict> verdicts(cases.size());
  emu::parallel_for(cases.size(), [&](std::size_t i) {
    verdicts[i] = attempt(cases[i], programs[i].plan, [&] {
      if (errors[i]) std::rethrow_exception(errors[i]);
      for (const emu::Unit& unit : programs[i].units) {
        if (complaints.contains(unit.symbol)) throw emu::Fault(complaints.at(unit.symbol));
      }
      return run(cases[i], programs[i]);
    });
  });
  return verdicts;
}

}  // namespace fusechain::test
