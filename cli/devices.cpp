#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "command.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string kind_name(DeviceKind kind) {
  const std::string name = to_string(Device(kind));
  return name.substr(0, name.find(':'));
}

void print_json(const std::vector<Device>& present, const std::vector<Absence>& absent) {
  Json report{{"devices", Json::array()}, {"absent", Json::array()}};
  for (const Device device : present) {
    const DeviceInfo info = describe(device);
    report["devices"].push_back({{"device", to_string(device)},
                                 {"default", device == default_device()},
                                 {"name", info.name},
                                 {"architecture", info.architecture},
                                 {"compute_units", info.compute_units},
                                 {"memory_bytes", info.memory_bytes},
                                 {"cache_bytes", info.cache_bytes},
                                 {"shared_bytes", info.shared_bytes},
                                 {"software", info.is_software}});
  }
  for (const auto& [kind, reason] : absent) {
    report["absent"].push_back({{"kind", kind_name(kind)}, {"reason", reason}});
  }
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_list(const std::vector<Device>& present, const std::vector<Absence>& absent) {
  for (const Device device : present) {
    const DeviceInfo info = describe(device);
    const char* unit = device.kind() == DeviceKind::cpu ? "thread" : "multiprocessor";
    fmt::print("{:<9}{}{}\n", to_string(device), printable(info.name),
               device == default_device() ? " (default)" : "");
    if (device.kind() == DeviceKind::webgpu) {
      fmt::print("{:<9}{}{}\n", "", info.architecture,
                 info.is_software ? "; software, so it runs only when named" : "");
      continue;
    }
    fmt::print("{:<9}{}, {}, {} of memory, {} of cache\n", "", info.architecture,
               count_of(info.compute_units, unit), format_bytes(info.memory_bytes),
               format_bytes(info.cache_bytes));
  }
  for (const auto& [kind, reason] : absent) {
    fmt::print("{:<9}absent: {}\n", kind_name(kind), printable(reason));
  }
}

int run(const SharedOptions& shared) {
  const bool all = shared.device_name.empty();
  const std::vector<Device> present = all ? devices() : std::vector{shared.device()};
  const std::vector<Absence> absent = all ? absent_devices() : std::vector<Absence>();
  // An absent device fails here, with its reason, before anything is printed.
  describe(present.front());
  (shared.json ? print_json : print_list)(present, absent);
  return exit_success;
}

}  // namespace

Command devices_command() {
  return {.name = "devices",
          .summary = "List the devices present, best first, and say why others are absent",
          .epilog = "With --device, describes that one, and fails if it is absent.",
          .run = run};
}

}  // namespace tenslet::cli
