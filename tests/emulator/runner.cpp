#include "emulator/runner.hpp"

#include <fmt/core.h>
#include <algorithm>

#include <string_view>

#include "emulator/job.hpp"
#include "emulator/process.hpp"
#include "support/environment.hpp"

namespace emu {
namespace {

namespace plan = fusechain::plan;

void require(bool condition, std::string_view rule) {
  if (!condition) throw Fault(fmt::format("the plan breaks a rule: {}", rule));
}

// Device memory as one string: the workspace, then each binding.
class Image {
 public:
  Image(const plan::Plan& plan, const Bindings& bindings) : bytes(plan.workspace_bytes, char(kGarbageByte)) {
    for (const Binding& binding : bindings.inputs) inputs.push_back(append(binding));
    for (const Binding& binding : bindings.outputs) outputs.push_back(append(binding));
    if (bindings.in_place) outputs.at(bindings.in_place->first) = inputs.at(bindings.in_place->second);
    for (const plan::Buffer& buffer : plan.buffers) {
      if (buffer.kind == plan::Buffer::Kind::workspace) {
        require(buffer.offset % plan::kWorkspaceAlignment == 0, "workspace buffers are aligned");
        require(buffer.offset + buffer.bytes <= plan.workspace_bytes, "workspace buffers lie in the workspace");
        buffers.push_back({buffer.offset, buffer.bytes});
      } else if (buffer.kind == plan::Buffer::Kind::derived) {
        buffers.push_back(append({std::string(buffer.bytes, char(kGarbageByte))}));
      } else {
        buffers.push_back((buffer.kind == plan::Buffer::Kind::input ? inputs : outputs).at(buffer.slot));
      }
    }
  }

  std::string bytes;
  std::vector<Range> inputs, outputs, buffers;

 private:
  Range append(const Binding& binding) {
    bytes.resize((bytes.size() / kAllocationAlignment + 1) * kAllocationAlignment + binding.shift);
    const Range range{bytes.size(), binding.bytes.size()};
    bytes += binding.bytes;
    return range;
  }
};

void encode_windows(const plan::WindowStarts& windows, TensorMap& encoded) {
  encoded.has_windows = true;
  for (std::size_t dim = 0; dim < 3; ++dim) {
    for (const int corner : {windows.lower_corner[dim], windows.upper_corner[dim]})
      require(corner >= -16 && corner <= 15, "the corners of an im2col map of rank 5 are from -16 to 15");
    require(windows.steps[dim] >= 1 && windows.steps[dim] <= 8, "windows are from 1 to 8 pixels apart");
    encoded.first_start[dim] = windows.lower_corner[dim];
    encoded.last_start[dim] = static_cast<int>(encoded.extents[dim + 1] - 1 + windows.upper_corner[dim]);
    encoded.steps[dim] = static_cast<int>(windows.steps[dim]);
    require(encoded.first_start[dim] <= encoded.last_start[dim], "an im2col map has a window");
  }
}

// Checks what the driver's encoders check, and that the map stays inside its buffer.
TensorMap encode(plan::TensorMapArgument map, std::span<const std::int64_t> variables, fusechain::DType dtype,
                 Range buffer) {
  map.byte_offset = map.byte_offset.at(variables);
  for (auto* sizes : {&map.extents, &map.byte_strides}) {
    for (fusechain::ir::Size& size : *sizes) size = size.at(variables);
  }
  const std::uint64_t element_bytes = size_of(dtype);
  const std::size_t rank = map.extents.size();
  require(rank == 5 || (rank == 3 && !map.windows), "a tensor map has rank 5, or 3 without windows");
  require(map.byte_strides.size() == rank - 1 && map.box.size() == (map.windows ? 2 : rank),
          "a tensor map has strides and a box of its rank");
  for (; map.box.size() > 3; map.box.pop_back()) require(map.box.back() == 1, "a box has at most three long sides");
  require(!map.round_to_tf32 || dtype == fusechain::f32, "only f32 is rounded to tf32");
  require((buffer.offset + map.byte_offset) % 16 == 0, "a tensor map starts at a multiple of 16 bytes");
  require(map.box[0] * element_bytes == 128, "a box is as wide as its 128-byte swizzle");

  TensorMap encoded{};
  encoded.rank = static_cast<int>(rank);
  encoded.round_to_tf32 = map.round_to_tf32;
  std::ranges::fill(encoded.extents, 1);
  std::ranges::fill(encoded.box, 1);
  std::uint64_t end = map.byte_offset + element_bytes;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    const std::uint64_t stride = dim == 0 ? element_bytes : std::int64_t{map.byte_strides[dim - 1]};
    require(map.extents[dim] >= 1 && map.extents[dim] <= 1LL << 32, "a tensor map's extents are from 1 to 2^32");
    require(dim == 0 || (stride % 16 == 0 && stride < 1ULL << 40), "byte strides are multiples of 16, below 2^40");
    encoded.extents[dim] = static_cast<long long>(map.extents[dim]);
    encoded.byte_strides[dim] = static_cast<long long>(stride);
    end += (map.extents[dim] - 1) * stride;
  }
  for (std::size_t dim = 0; dim < map.box.size(); ++dim) {
    require(map.box[dim] >= 1 && map.box[dim] <= 256, "a box's sides are from 1 to 256");
    encoded.box[dim] = static_cast<int>(map.box[dim]);
  }
  require(end <= buffer.bytes, "a tensor map stays inside its buffer");
  if (map.windows) encode_windows(*map.windows, encoded);
  return encoded;
}

// Checks what cuLaunchKernelEx checks. Returns how many blocks an SM must hold at once.
int check_geometry(const fusechain::LaunchInfo& info, const fusechain::Target& target) {
  require(info.blocks >= 1 && info.blocks < 1LL << 31, "a grid has from 1 to 2^31 - 1 blocks");
  require(info.threads >= 1 && info.threads <= target.max_threads_per_block, "a block's threads fit the target");
  require(info.shared_bytes >= 0 && info.shared_bytes <= target.shared_bytes_per_block,
          "shared memory fits the target");
  require(info.cluster_size >= 1 && info.cluster_size <= target.max_cluster_size, "a cluster fits the target");
  require(info.blocks % info.cluster_size == 0, "clusters divide the grid");
  const auto blocks_per_sm = info.cooperative ? (info.blocks + target.sm_count - 1) / target.sm_count : 1;
  require(blocks_per_sm * (info.shared_bytes + 1024) <= target.shared_bytes_per_block + 1024,
          "the shared memory of a cooperative grid is resident at once");
  return static_cast<int>(blocks_per_sm);
}

Step launch_step(const plan::Launch& launch, const Unit& unit, const Program& program, const Bindings& bindings,
                 const Image& image) {
  fusechain::LaunchInfo info = launch.info;
  info.blocks = launch.blocks_at(program.variables);
  Step step;
  step.blocks_per_sm = check_geometry(info, program.target);
  step.geometry = {static_cast<int>(info.blocks), info.threads, info.cluster_size, info.shared_bytes, info.cooperative};
  unit.library().string().copy(step.library.data(), step.library.size() - 1);
  unit.symbol.copy(step.symbol.data(), step.symbol.size() - 1);
  for (const plan::Argument& recipe : launch.arguments) {
    Argument& argument = step.arguments.at(step.argument_count++);
    if (const auto* pointer = std::get_if<plan::PointerArgument>(&recipe)) {
      argument.buffer = image.buffers.at(pointer->buffer);
    } else if (const auto* scalar = std::get_if<plan::ScalarArgument>(&recipe)) {
      argument.value.scalar = bindings.inputs.at(scalar->slot).scalar;
    } else if (const auto* variable = std::get_if<plan::VariableArgument>(&recipe)) {
      argument.value.size = static_cast<int>(program.variables.at(variable->index));
    } else {
      const auto& map = std::get<plan::TensorMapArgument>(recipe);
      argument.buffer = image.buffers.at(map.buffer);
      argument.map_offset = map.byte_offset.at(program.variables);
      argument.value.map = encode(map, program.variables, program.plan.buffers[map.buffer].dtype, argument.buffer);
    }
  }
  return step;
}

template <class T>
void append_bytes(std::string& file, const T& value) {
  file.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

void run(const Program& program, Bindings& bindings, std::uint64_t seed) {
  const Image image(program.plan, bindings);
  std::string job;
  std::vector<plan::Step> steps = program.plan.preparation;
  steps.insert(steps.end(), program.plan.steps.begin(), program.plan.steps.end());
  append_bytes(job, Job{seed, steps.size()});
  std::size_t launches = 0;
  for (const plan::Step& planned : steps) {
    Step step;
    if (const auto* launch = std::get_if<plan::Launch>(&planned)) {
      step = launch_step(*launch, program.units.at(launches++), program, bindings, image);
    } else {
      step.zero = image.buffers.at(std::get<plan::Zero>(planned).buffer);
    }
    append_bytes(job, step);
  }

  const fusechain::test::TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "job";
  write_file(path, job + image.bytes);
  const Outcome outcome = run_process({EMULATOR_MACHINE, path.string()});
  if (!outcome.succeeded) throw Fault(outcome.output);

  const std::string after = read_file(path);
  const auto read_back = [&](const std::vector<Range>& ranges, std::vector<Binding>& slots) {
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      slots[slot].bytes = after.substr(job.size() + ranges[slot].offset, ranges[slot].bytes);
    }
  };
  read_back(image.inputs, bindings.inputs);
  read_back(image.outputs, bindings.outputs);
}

}  // namespace emu
