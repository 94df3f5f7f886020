#include "api/tuning/tuner.hpp"

#include <utility>

#include "api/tuning/search.hpp"
#include "api/tuning/stopwatch.hpp"

namespace fusechain::api {
namespace {

Tuning measure(Services& services, const ir::Graph& region, const plan::Options& options, Stream stream,
               const std::vector<Sample>& samples) {
  if (services.options().never_compile) throw CannotTune("it would compile, which never_compile forbids");
  for (const ir::Node& node : region.nodes()) {
    for (const auto& [indices, dim] : checked_indices(node)) {
      if (region[region.under_views(indices)].as<ir::Input>() == nullptr)
        throw CannotTune(node.origin + " computes indices, which made-up inputs might put out of range");
    }
  }
  const Stopwatch stopwatch(services.cache(), options.target, stream, samples);
  return search(region, options, [&](auto plans) { return stopwatch.time(region, plans); });
}

}  // namespace

plan::Advisor make_tuner(Services& services, const ir::Graph& graph, const plan::Options& options, Stream stream,
                         std::vector<Tuning>& findings) {
  return [&, stream, samples = samples_of(graph)](const ir::Graph& region, const std::string& structure) {
    if (region.outputs.empty()) return std::string();
    TuningStore& store = services.tunings();
    const std::string key = store.key(structure, options);
    std::optional<Tuning> tuning = store.find(key);
    try {
      if (!tuning) tuning = store.add(key, measure(services, region, options, stream, samples));
    } catch (const CannotTune& obstacle) {
      services.warn_of_untuned(obstacle.what());
      return std::string();
    }
    if (tuning->trials.empty()) return std::string();
    const Tuning& found = findings.emplace_back(std::move(*tuning));
    return found.trials.at(found.chosen).schedule;
  };
}

}  // namespace fusechain::api
