#include "fake_gpu.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <string_view>
#include <utility>

namespace fusechain::test {
namespace {

constexpr cu::Result kRefused = 1;

/// Far from the real driver's ids, since tests of both may share a process.
unsigned long long new_id() {
  static std::atomic<unsigned long long> next = 1ULL << 48;
  return next++;
}

struct FakeContext {
  int device;
  unsigned long long id = new_id();
  // Zero for no limit.
  int green_sms = 0;
  int group_size = 0;
  int affinity_sms = 0;
  int percentage_sms = 0;
};

struct UserObject {
  void* pointer;
  void (*destroy)(void*);
};

struct FakeGraph {
  std::uint64_t id = new_id();
  bool invalidated = false;
  std::vector<UserObject*> objects{};
};

struct FakeStream {
  cu::Context context;
  unsigned long long id = new_id();
  FakeGraph* capture = nullptr;
};

/// Serves as its own function too.
struct FakeModule {
  unsigned long long context_id;
  bool live = true;
  std::string entry{};
  std::map<cu::Enum, int> attributes{};
};

template <class To, class From>
To* from_handle(From handle) {
  return reinterpret_cast<To*>(handle);
}

FakeGpu* active = nullptr;
thread_local cu::Enum capture_mode = 0;

}  // namespace

struct FakeGpu::State {
  std::vector<Target> devices;
  int version = 0;
  std::mutex mutex;
  std::deque<FakeContext> contexts;  ///< each device's primary one first
  std::deque<FakeStream> streams;
  std::deque<FakeModule> modules;
  std::deque<FakeGraph> graphs;
  std::deque<UserObject> objects;
};

/// The driver's entry points, named as in cu::Api.
struct FakeGpu::Entries {
  using Lock = std::lock_guard<std::mutex>;
  static State& state() { return *active->state_; }
  static FakeContext* current() {
    return context_stack().empty() ? nullptr : from_handle<FakeContext>(context_stack().back());
  }
  static bool is_default(cu::Stream stream) {
    return reinterpret_cast<std::uintptr_t>(stream) <= cu::kLastDefaultStream;
  }

  template <class T, class Value>
  static cu::Result give(T* out, Value value) {
    *out = value;
    return cu::kSuccess;
  }
  static cu::Result refuse(const char* why) {
    active->refusals.emplace_back(why);
    return kRefused;
  }
  /// Whether a call that needs a context, and that a capture forbids, may go ahead. If not, it spoils every capture.
  static bool may_change_resources() {
    bool allowed = current() != nullptr;
    for (const FakeStream& stream : state().streams) {
      if (stream.capture == nullptr || capture_mode == cu::kCaptureModeRelaxed) continue;
      stream.capture->invalidated = true;
      allowed = false;
    }
    return allowed;
  }

  static cu::Result init(unsigned /*flags*/) { return cu::kSuccess; }
  static cu::Result get_version(int* version) { return give(version, state().version); }
  static cu::Result get_error_name(cu::Result /*error*/, const char** name) { return give(name, "CUDA_ERROR_FAKE"); }
  static cu::Result get_error_string(cu::Result /*error*/, const char** text) { return give(text, "refused"); }

  static cu::Result device_count(int* count) { return give(count, static_cast<int>(state().devices.size())); }
  static cu::Result device_get(cu::Device* device, int ordinal) { return give(device, ordinal); }
  static cu::Result device_memory(std::size_t* bytes, cu::Device /*device*/) {
    return give(bytes, active->memory_limit);
  }
  static cu::Result device_name(char* name, int size, cu::Device /*device*/) {
    std::strncpy(name, "Fake GPU", static_cast<std::size_t>(size));
    return cu::kSuccess;
  }
  static cu::Result device_attribute(int* value, cu::Enum attribute, cu::Device device) {
    const Target& target = state().devices.at(static_cast<std::size_t>(device));
    if (attribute == cu::kDeviceSmCount && current() != nullptr && current()->percentage_sms > 0)
      return give(value, current()->percentage_sms);
    const std::map<cu::Enum, int> values = {{cu::kDeviceMajor, target.arch / 10},
                                            {cu::kDeviceMinor, target.arch % 10},
                                            {cu::kDeviceSmCount, target.sm_count},
                                            {cu::kDeviceMaxThreadsPerBlock, target.max_threads_per_block},
                                            {cu::kDeviceSharedBytesOptIn, target.shared_bytes_per_block},
                                            {cu::kDeviceL2Bytes, static_cast<int>(target.l2_bytes)}};
    return give(value, values.at(attribute));
  }

  static cu::Result primary_context_retain(cu::Context* context, cu::Device device) {
    return give(context, from_handle<CUctx_st>(&state().contexts.at(static_cast<std::size_t>(device))));
  }
  static cu::Result context_current(cu::Context* context) { return give(context, from_handle<CUctx_st>(current())); }
  static cu::Result context_push(cu::Context context) { return give(&context_stack().emplace_back(), context); }
  static cu::Result context_pop(cu::Context* context) {
    *context = context_stack().back();
    context_stack().pop_back();
    return cu::kSuccess;
  }
  static cu::Result context_device(cu::Device* device) {
    return current() ? give(device, current()->device) : refuse("no context");
  }
  static cu::Result context_id(cu::Context context, unsigned long long* id) {
    return give(id, from_handle<FakeContext>(context)->id);
  }

  static cu::Result context_affinity(cu::Affinity* affinity, cu::Enum /*type*/) {
    return current()->affinity_sms > 0 ? give(&affinity->sm_count, current()->affinity_sms) : kRefused;
  }
  static cu::Result context_resource(cu::Context handle, cu::Resource* resource, cu::Enum /*type*/) {
    const FakeContext& context = *from_handle<FakeContext>(handle);
    resource->coscheduled_sms = context.group_size;
    const int whole = state().devices.at(static_cast<std::size_t>(context.device)).sm_count;
    return give(&resource->sm_count, context.green_sms > 0 ? context.green_sms : whole);
  }

  static cu::Result stream_context(cu::Stream stream, cu::Context* context) {
    return give(context, from_handle<FakeStream>(stream)->context);
  }
  static cu::Result stream_id(cu::Stream stream, unsigned long long* id) {
    if (is_default(stream)) return give(id, current()->id);
    return from_handle<FakeStream>(stream)->capture ? refuse("id of a capturing stream")
                                                    : give(id, from_handle<FakeStream>(stream)->id);
  }
  static cu::Result stream_synchronize(cu::Stream /*stream*/) {
    return current() ? cu::kSuccess : refuse("no context");
  }
  static cu::Result stream_capture_info(cu::Stream stream, cu::Enum* status, std::uint64_t* id, cu::Graph* graph,
                                        const cu::GraphNode** /*nodes*/, std::size_t* /*count*/) {
    FakeGraph* capture = is_default(stream) ? nullptr : from_handle<FakeStream>(stream)->capture;
    if (capture == nullptr) return give(status, cu::kCaptureStatusNone);
    *id = capture->id;
    *graph = from_handle<CUgraph_st>(capture);
    return give(status, cu::kCaptureStatusActive + (capture->invalidated ? 1 : 0));
  }
  static cu::Result exchange_capture_mode(cu::Enum* mode) { return give(mode, std::exchange(capture_mode, *mode)); }

  static cu::Result user_object_create(cu::UserObject* object, void* pointer, void (*destroy)(void*),
                                       unsigned /*references*/, unsigned /*flags*/) {
    const Lock lock(state().mutex);
    return give(object, from_handle<CUuserObject_st>(&state().objects.emplace_back(UserObject{pointer, destroy})));
  }
  static cu::Result user_object_release(cu::UserObject object, unsigned /*references*/) {
    from_handle<UserObject>(object)->destroy(from_handle<UserObject>(object)->pointer);
    return cu::kSuccess;
  }
  static cu::Result graph_retain_object(cu::Graph graph, cu::UserObject object, unsigned /*references*/,
                                        unsigned /*flags*/) {
    return give(&from_handle<FakeGraph>(graph)->objects.emplace_back(), from_handle<UserObject>(object));
  }

  static cu::Result module_load(cu::Module* module, const void* image) {
    const Lock lock(state().mutex);
    if (!may_change_resources()) return refuse("load");
    if (active->refuse_modules || std::memcmp(image, "\177ELF", 4) != 0) return kRefused;
    ++active->modules_loaded;
    ++active->modules_live;
    return give(module, from_handle<CUmod_st>(&state().modules.emplace_back(FakeModule{current()->id})));
  }
  static cu::Result module_unload(cu::Module handle) {
    const Lock lock(state().mutex);
    FakeModule& module = *from_handle<FakeModule>(handle);
    if (!may_change_resources() || !module.live || module.context_id != current()->id) return refuse("unload");
    --active->modules_live;
    return give(&module.live, false);
  }
  static cu::Result module_function(cu::Function* function, cu::Module module, const char* name) {
    from_handle<FakeModule>(module)->entry = name;
    return give(function, from_handle<CUfunc_st>(module));
  }
  static cu::Result function_set_attribute(cu::Function function, cu::Enum attribute, int value) {
    return give(&from_handle<FakeModule>(function)->attributes[attribute], value);
  }
  static cu::Result max_active_clusters(int* count, cu::Function /*function*/, const cu::LaunchConfig* /*config*/) {
    const Lock lock(state().mutex);
    ++active->occupancy_queries;
    return active->resident_clusters < 0 ? kRefused : give(count, active->resident_clusters);
  }
  static cu::Result max_active_blocks(int* count, cu::Function /*function*/, int /*threads*/, std::size_t /*shared*/) {
    const Lock lock(state().mutex);
    ++active->occupancy_queries;
    return give(count, active->resident_blocks_per_sm);
  }

  static cu::Result launch_kernel(const cu::LaunchConfig* config, cu::Function function, void** parameters,
                                  void** /*extra*/) {
    const Lock lock(state().mutex);
    FakeModule& module = *from_handle<FakeModule>(function);
    Work work{
        {}, config->stream, from_handle<CUctx_st>(current()), config->grid[0], config->block[0], config->shared_bytes};
    for (unsigned i = 0; i < config->attribute_count; ++i) {
      const cu::LaunchAttribute& attribute = config->attributes[i];
      if (attribute.id == cu::kLaunchClusterDimension)
        work.cluster_size = attribute.value[0] * attribute.value[1] * attribute.value[2];
      if (attribute.id == cu::kLaunchCooperative) work.cooperative = attribute.value[0] != 0;
    }
    if (!module.live || current() == nullptr || module.context_id != current()->id) return refuse("foreign function");
    if (work.cluster_size > 8 && module.attributes[cu::kFunctionAllowNonPortableCluster] == 0)
      return refuse("cluster size");
    if (work.shared_bytes > 48 * 1024 &&
        std::cmp_greater(work.shared_bytes, module.attributes[cu::kFunctionMaxDynamicSharedBytes]))
      return refuse("shared memory");
    if (active->on_launch) active->on_launch(parameters);
    if (active->record_work) active->work.emplace_back(work).kernel = module.entry;
    return cu::kSuccess;
  }
  static cu::Result encode_tensor_map(cu::TensorMap* map, cu::Enum type, std::uint32_t rank, void* address,
                                      const std::uint64_t* extents, const std::uint64_t* strides,
                                      const std::uint32_t* box, const std::uint32_t* /*steps*/, cu::Enum /*interleave*/,
                                      cu::Enum /*swizzle*/, cu::Enum /*promotion*/, cu::Enum /*fill*/) {
    const Lock lock(state().mutex);
    if (reinterpret_cast<std::uintptr_t>(map) % 64 != 0 || reinterpret_cast<std::uintptr_t>(address) % 16 != 0)
      return refuse("misaligned tensor map");
    ++active->maps_encoded;
    map->opaque = {reinterpret_cast<std::uintptr_t>(address),
                   static_cast<std::uint64_t>(type),
                   rank,
                   extents[0],
                   strides[0],
                   box[0]};
    return cu::kSuccess;
  }
  static cu::Result encode_im2col_map(cu::TensorMap* map, cu::Enum type, std::uint32_t rank, void* address,
                                      const std::uint64_t* extents, const std::uint64_t* strides, const int* lower,
                                      const int* upper, std::uint32_t channels, std::uint32_t pixels,
                                      const std::uint32_t* steps, cu::Enum interleave, cu::Enum swizzle,
                                      cu::Enum promotion, cu::Enum fill) {
    const cu::Result result = encode_tensor_map(map, type, rank, address, extents, strides, &channels, steps,
                                                interleave, swizzle, promotion, fill);
    std::ranges::copy(std::array<std::int64_t, 4>{pixels, lower[0], upper[0], steps[1]}, map->opaque.begin() + 6);
    return result;
  }

  // Device memory is host memory.
  static cu::Result allocate(cu::Address* address, std::size_t bytes) {
    const Lock lock(state().mutex);
    if (!may_change_resources() || bytes == 0) return refuse("allocate");
    std::size_t total = bytes;
    for (const auto& allocation : active->allocations) total += allocation.second;
    if (total > active->memory_limit) return kRefused;
    *address = reinterpret_cast<std::uintptr_t>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
    return give(&active->allocations[*address], bytes);
  }
  static cu::Result free(cu::Address address) {
    const Lock lock(state().mutex);
    if (!may_change_resources() || active->allocations.erase(address) == 0) return refuse("free");
    std::free(from_handle<void>(address));
    return cu::kSuccess;
  }
  static cu::Result fill(cu::Address address, unsigned char byte, std::size_t bytes, cu::Stream stream) {
    const Lock lock(state().mutex);
    const auto next = active->allocations.upper_bound(address);
    if (next == active->allocations.begin() || address + bytes > std::prev(next)->first + std::prev(next)->second)
      return refuse("fill");
    std::memset(from_handle<void>(address), byte, bytes);
    if (active->record_work)
      active->work.push_back({.kernel = {}, .stream = stream, .address = address, .bytes = bytes});
    return cu::kSuccess;
  }
  static cu::Result copy_to_host(void* to, cu::Address from, std::size_t bytes, cu::Stream stream) {
    std::memcpy(to, from_handle<void>(from), bytes);
    return stream_synchronize(stream);
  }
  static cu::Result copy_to_device(cu::Address to, const void* from, std::size_t bytes, cu::Stream stream) {
    return copy_to_host(from_handle<void>(to), reinterpret_cast<std::uintptr_t>(from), bytes, stream);
  }
  static cu::Result copy_on_device(cu::Address to, cu::Address from, std::size_t bytes, cu::Stream stream) {
    return copy_to_host(from_handle<void>(to), from, bytes, stream);
  }

  // An event is a position in the list of work.
  static cu::Result event_create(cu::Event* event, unsigned /*flags*/) {
    return give(event, from_handle<CUevent_st>(new std::size_t));
  }
  static cu::Result event_record(cu::Event event, cu::Stream /*stream*/) {
    return give(from_handle<std::size_t>(event), active->work.size());
  }
  static cu::Result event_synchronize(cu::Event /*event*/) { return cu::kSuccess; }
  static cu::Result event_elapsed(float* elapsed, cu::Event start, cu::Event stop) {
    *elapsed = 0;
    for (std::size_t i = *from_handle<std::size_t>(start); i < *from_handle<std::size_t>(stop); ++i)
      *elapsed += active->milliseconds(active->work[i]);
    return cu::kSuccess;
  }
  static cu::Result event_destroy(cu::Event event) {
    delete from_handle<std::size_t>(event);
    return cu::kSuccess;
  }

  static cu::Result get_proc_address(const char* name, void** address, int wanted, std::uint64_t /*flags*/,
                                     cu::Enum* /*status*/) {
    *address = nullptr;
#define OFFER(member, symbol, version, parameters)              \
  if (std::string_view(name) == #symbol && wanted == (version)) \
    *address = from_handle<void>(decltype(cu::Api::member){member});
    FUSECHAIN_DRIVER_FUNCTIONS(OFFER)
    FUSECHAIN_OPTIONAL_DRIVER_FUNCTIONS(OFFER)
#undef OFFER
    return wanted <= state().version ? cu::kSuccess : kRefused;
  }
};

FakeGpu::FakeGpu(std::vector<Target> devices, int version) : state_(std::make_unique<State>()) {
  for (int device = 0; device < std::ssize(devices); ++device) state_->contexts.push_back({device});
  state_->devices = std::move(devices);
  state_->version = version;
  active = this;
  runtime::substitute_driver(&driver_.emplace(Entries::get_proc_address));
}

FakeGpu::~FakeGpu() {
  for (FakeGraph& graph : state_->graphs) destroy(from_handle<CUgraph_st>(&graph));
  for (const auto& allocation : allocations) std::free(from_handle<void>(allocation.first));
  context_stack().clear();
  runtime::substitute_driver(nullptr);
}

cu::Context FakeGpu::create_context(int device) {
  return from_handle<CUctx_st>(&state_->contexts.emplace_back(FakeContext{device}));
}

cu::Context FakeGpu::create_green_context(int sm_count, int group_size) {
  const FakeContext green{
      .device = 0, .id = state_->contexts.front().id, .green_sms = sm_count, .group_size = group_size};
  return from_handle<CUctx_st>(&state_->contexts.emplace_back(green));
}

cu::Context FakeGpu::create_mps_context(int sm_count, bool by_affinity) {
  FakeContext& context = state_->contexts.emplace_back(FakeContext{0});
  (by_affinity ? context.affinity_sms : context.percentage_sms) = sm_count;
  return from_handle<CUctx_st>(&context);
}

void FakeGpu::recreate(cu::Context context) { from_handle<FakeContext>(context)->id = new_id(); }

cu::Stream FakeGpu::create_stream(cu::Context context) {
  const Entries::Lock lock(state_->mutex);
  return from_handle<CUstream_st>(
      &state_->streams.emplace_back(FakeStream{context ? context : from_handle<CUctx_st>(&state_->contexts.front())}));
}

std::vector<cu::Context>& FakeGpu::context_stack() {
  thread_local std::vector<cu::Context> stack;
  return stack;
}

void FakeGpu::begin_capture(cu::Stream stream) {
  from_handle<FakeStream>(stream)->capture = &state_->graphs.emplace_back();
}

cu::Graph FakeGpu::end_capture(cu::Stream stream) {
  FakeGraph* graph = std::exchange(from_handle<FakeStream>(stream)->capture, nullptr);
  return graph->invalidated ? nullptr : from_handle<CUgraph_st>(graph);
}

void FakeGpu::destroy(cu::Graph graph) {
  for (UserObject* object : std::exchange(from_handle<FakeGraph>(graph)->objects, {})) object->destroy(object->pointer);
}

}  // namespace fusechain::test
