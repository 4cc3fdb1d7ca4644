// Joining a job, and choosing the rank's device.
#include <algorithm>
#include <charconv>
#include <mutex>

#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "base/environment.hpp"
#include "distributed/state.hpp"
#include "runtime/context.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::distributed {
namespace {

/// Enough for a rank to compile its kernels or write a checkpoint while the others wait.
constexpr double default_timeout = 600;
constexpr double max_timeout = 1e9;

runtime::Seconds timeout_of(const InitOptions& options) {
  constexpr const char* name = "TENSLET_DISTRIBUTED_TIMEOUT";
  double seconds = options.timeout.value_or(default_timeout);
  if (const std::string text = variable(name); !options.timeout && !text.empty()) {
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, seconds);
    require(error == std::errc() && end == last, "{}: expected seconds, but got \"{}\"", name,
            text);
  }
  require(seconds > 0 && seconds <= max_timeout,
          "init: the timeout must be above 0 and at most {} seconds, but is {}", max_timeout,
          seconds);
  return runtime::Seconds(seconds);
}

/// It looks for no other kind of device, so it loads no Vulkan driver.
int count_cards() {
  int count = 0;
  try {
    for (;; ++count) describe(Device(DeviceKind::cuda, count));
  } catch (const DeviceError&) {
    return count;
  }
}

Device device_of(const std::optional<Device>& asked, const runtime::World& world) {
  if (asked && *asked != Device(DeviceKind::cuda)) return *asked;
  const int cards = count_cards();
  if (cards == 0) return asked.value_or(Device(DeviceKind::cpu));
  return Device(DeviceKind::cuda, world.local_rank() % cards);
}

/// Otherwise some would wait in NCCL, and some in MPI, until the timeout.
void require_one_kind(const Group& group) {
  const std::vector<std::int32_t> own{static_cast<std::int32_t>(group.device().kind())};
  const auto kinds = group.all_gather(tensor(own, {}, "cpu")).to_vector<std::int32_t>();
  const auto on_cpu = std::ranges::count(kinds, static_cast<std::int32_t>(DeviceKind::cpu));
  require<DeviceError>(on_cpu == 0 || on_cpu == group.size(),
                       "init: {} of the {} ranks are on the CPU, and the others on CUDA", on_cpu,
                       group.size());
}

Group make_group(const InitOptions& options) {
  const runtime::Seconds timeout = timeout_of(options);
  const auto state = std::make_shared<Group::State>();
  if (runtime::World::launched_size() == 1) {
    if (options.device) set_default_device(*options.device);
    state->device = default_device();
    return Group(state);
  }
  const std::optional<Device> asked =
      options.device ? options.device : runtime::chosen_default_device();
  require<UnsupportedError>(!asked || asked->kind() != DeviceKind::webgpu,
                            "init: several ranks run on CUDA or the CPU, and not on WebGPU");
  runtime::World& world = runtime::World::join(timeout);
  state->world = &world;
  state->device = device_of(asked, world);
  state->host_token = zeros({}, int32, "cpu");
  state->device_token = zeros({}, int32, state->device);
  Group group(state);
  require_one_kind(group);
  runtime::Backend& backend = runtime::Context::of(state->device).backend();
  if (auto* connectable = dynamic_cast<runtime::Connectable*>(&backend)) {
    connectable->connect(world);
  }
  set_default_device(state->device);
  return group;
}

void require_same(const Group& group, const InitOptions& options) {
  const Device device = group.device();
  const bool is_any_card = options.device == Device(DeviceKind::cuda);
  require(options.device.value_or(device) == device ||
              (is_any_card && device.kind() == DeviceKind::cuda),
          "init: the group is on {} already, and cannot move to {}", device,
          options.device.value_or(device));
  const double timeout = group.state().world->timeout().count();
  require(options.timeout.value_or(timeout) == timeout,
          "init: the group's timeout is {} s already, and cannot become {}", timeout,
          options.timeout.value_or(timeout));
}

}  // namespace

Group init(const InitOptions& options) {
  static std::mutex mutex;
  // It is never destroyed, as contexts are not.
  static const Group* joined = nullptr;
  const std::lock_guard lock(mutex);
  if (joined != nullptr) {
    require_same(*joined, options);
    return *joined;
  }
  const EagerScope eager;
  Group group = make_group(options);
  // A group of one holds nothing, so each call may have its own.
  if (group.size() > 1) joined = new Group(group);
  return group;
}

}  // namespace tenslet::distributed
