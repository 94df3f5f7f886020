// Checks the cost model: times the leading schedules of each workload, and prints them beside their estimates.
//
//   candidates WORKLOADS.json MODES COUNT [NAME_OR_GROUP]...
//   candidates bench/workloads.json f32,bf16 4 memory
//
// Rank 0 is the default plan; COUNT more are tried of each kind of schedule. Without a GPU it only compiles them.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <fusechain/fusechain.hpp>

#include "ir/elements.hpp"

namespace fc = fusechain;

namespace {

constexpr std::size_t kPoolBytes = std::size_t{10} << 30;
constexpr std::size_t kFlushBytes = std::size_t{512} << 20;
constexpr int kRepeats = 5;
constexpr double kHopeless = 1.3;  // times the default plan's estimate

struct Trial {
  std::string label;
  int rank = 0;
  fc::Program program;
  std::string failure;
};

/// The launch that a schedule is chosen for.
fc::LaunchInfo main_launch(const fc::Program& program) {
  const std::vector<fc::LaunchInfo> launches = program.launches();
  const auto weight = [](const fc::LaunchInfo& launch) {
    return std::pair(launch.flops, launch.bytes_moved * (launch.family == "reduce" ? 4 : 1));
  };
  return *std::max_element(launches.begin(), launches.end(),
                           [&](const auto& a, const auto& b) { return weight(a) < weight(b); });
}

double estimate(const fc::Program& program) {
  double microseconds = 0;
  for (const fc::LaunchInfo& launch : program.launches()) microseconds += launch.estimated_microseconds;
  return microseconds;
}

void add_trials(const nlohmann::json& workload, const std::string& mode, int count, std::vector<Trial>& trials) {
  const fc::Chain chain = fc::Chain::parse(workload["chain"].get<std::string>());
  std::vector<fc::NamedSpec> specs;
  for (const auto& [name, text] : workload["inputs"].items()) {
    const auto spec = fc::TensorSpec::parse(text.get<std::string>());
    specs.push_back({name, {mode == "bf16" ? fc::bf16 : spec.dtype(), spec.shape(), spec.strides()}});
  }
  const auto plan = [&](const std::string& schedule) {
    const fc::MatmulMode matmul = mode == "tf32" ? fc::MatmulMode::tf32 : fc::MatmulMode::split;
    return fc::Runtime({.matmul = matmul, .schedule = schedule, .disk_cache_bytes = 0}).plan(chain, specs);
  };
  const std::string label = fmt::format("{}\t{}", workload["name"].get<std::string>(), mode);
  const std::size_t first = trials.size();
  trials.push_back({label, 0, plan(""), ""});
  std::set<std::string> seen = {main_launch(trials.back().program).schedule};
  for (const std::string kind :
       {"pointwise", "thread", "warp", "block", "cluster", "grid", "split", "hopper", "patch", "portable"}) {
    const fc::Program best = plan(kind);
    if (estimate(best) > kHopeless * estimate(trials[first].program)) continue;
    const std::vector<std::string> names = main_launch(best).alternatives;
    // Neighbours in the ranking are much alike, so the steps grow.
    for (std::size_t place = 0, left = count; place < names.size() && left > 0; place += 1 + place / 2) {
      const std::string& name = names[place];
      if (!name.starts_with(kind) || !seen.insert(name).second) continue;
      trials.push_back({label, static_cast<int>(seen.size()) - 1, plan(name), ""});
      --left;
    }
  }
}

void compile_all(std::vector<Trial>& trials) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> workers(std::thread::hardware_concurrency());
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t i = next++; i < trials.size(); i = next++) {
        try {
          static_cast<void>(trials[i].program.compile_logs());
        } catch (const fc::Error& error) {
          trials[i].failure = error.what();
        }
      }
    });
  }
}

/// The largest number that any launch's compile log has before `words`.
int reported(const fc::Program& program, const std::string& words) {
  int largest = 0;
  for (const std::string& log : program.compile_logs()) {
    const std::size_t end = log.find(words);
    if (end != std::string::npos) largest = std::max(largest, std::stoi(log.substr(log.rfind(' ', end - 1))));
  }
  return largest;
}

/// Inputs are windows into one pool of random numbers per dtype.
class Stopwatch {
 public:
  double microseconds(const fc::Program& program) {
    std::vector<fc::Argument> arguments;
    std::size_t read = 0;
    std::size_t written = 0;
    for (const fc::Slot& slot : program.slots()) {
      const bool is_output = slot.kind == fc::Slot::Kind::output;
      std::size_t& used = is_output ? written : read;
      arguments.emplace_back(fc::DevicePointer(is_output ? outputs_ : pool(slot.spec.dtype())).advanced(used));
      used += (slot.spec.bytes() + 511) / 512 * 512;
    }
    std::vector<double> times;
    for (int repeat = 0; repeat <= kRepeats; ++repeat) {
      flush_.fill(0);
      timer_.start();
      program.launch_by_slot(arguments, {}, workspace_);
      timer_.stop();
      if (const double time = timer_.milliseconds(); repeat > 0) times.push_back(1000 * time);
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

 private:
  fc::DeviceBuffer& pool(fc::DType dtype) {
    fc::DeviceBuffer& buffer = pools_[dtype];
    if (buffer.size() != 0) return buffer;
    std::vector<char> tile(std::size_t{1000003} * 4);
    std::mt19937 random;
    std::uniform_real_distribution<double> uniform(-1, 1);
    for (std::int64_t i = 0; i < std::ssize(tile) / fc::size_of(dtype); ++i)
      fc::ir::store_element(dtype, tile.data(), i, uniform(random));
    std::vector<char> block;
    while (block.size() < kFlushBytes / 4) block.insert(block.end(), tile.begin(), tile.end());
    const fc::DeviceBuffer staged(block);
    const fc::Program copy = fc::Runtime().specialize(
        fc::Chain::parse("x -> expand([" + std::to_string(kPoolBytes / block.size()) + ", -1])"),
        {{"x", {dtype, {1, std::ssize(block) / fc::size_of(dtype)}}}});
    buffer = fc::DeviceBuffer(kPoolBytes);
    copy.launch({{"x", staged}, {"out", buffer}});
    fc::Stream().synchronize();
    return buffer;
  }

  std::map<fc::DType, fc::DeviceBuffer> pools_;
  fc::DeviceBuffer outputs_{kPoolBytes};
  fc::DeviceBuffer workspace_{kPoolBytes};
  fc::DeviceBuffer flush_{kFlushBytes};
  fc::DeviceTimer timer_;
};

void report(const std::vector<Trial>& trials) {
  std::optional<Stopwatch> stopwatch;
  if (fc::gpu_available()) stopwatch.emplace();
  fmt::print("workload\tmode\trank\testimated_us\tmeasured_us\tlaunches\tregisters\tstack\tschedule\n");
  for (const Trial& trial : trials) {
    if (!trial.failure.empty()) {
      fmt::print("{}\t{}\tfailed: {}\n", trial.label, trial.rank, trial.failure);
      continue;
    }

    fmt::print("{}\t{}\t{:.1f}\t{:.1f}\t{}\t{}\t{}\t{}\n", trial.label, trial.rank, estimate(trial.program),
               stopwatch ? stopwatch->microseconds(trial.program) : 0.0, trial.program.launches().size(),
               reported(trial.program, " registers"), reported(trial.program, " bytes stack frame"),
               main_launch(trial.program).schedule);
    static_cast<void>(std::fflush(stdout));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw fc::InputError("usage: candidates WORKLOADS.json MODES COUNT [NAME_OR_GROUP]...");
  const std::set<std::string> wanted(argv + 4, argv + argc);
  std::vector<Trial> trials;
  for (const nlohmann::json& workload : nlohmann::json::parse(std::ifstream(argv[1]))) {
    if (!wanted.empty() && !wanted.contains(workload["name"]) && !wanted.contains(workload["group"])) continue;
    for (const std::string mode : {"f32", "tf32", "bf16"}) {
      if (("," + std::string(argv[2])).find("," + mode) != std::string::npos)
        add_trials(workload, mode, std::stoi(argv[3]), trials);
    }
  }
  compile_all(trials);
  report(trials);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
