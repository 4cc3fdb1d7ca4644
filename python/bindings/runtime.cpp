// Dtypes, devices, streams, settings and files.
#include <fmt/core.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include <array>

#include "binding.hpp"
#include "scope.hpp"

namespace tenslet::python {
namespace {

constexpr std::array kind_names{"cpu", "cuda", "webgpu"};

const char* name_of(DeviceKind kind) { return kind_names[static_cast<std::size_t>(kind)]; }

struct OpenScope {
  const void* manager;
  std::shared_ptr<void> guard;
};

/// Innermost last. What the guards change is this thread's too.
thread_local std::vector<OpenScope> open_scopes;

void close_scope(const void* manager) {
  for (auto at = open_scopes.end(); at != open_scopes.begin();) {
    if ((--at)->manager != manager) continue;
    open_scopes.erase(at);
    return;
  }
}

void bind_dtypes(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType", "The type of a tensor's elements.");
  for (int value = 0; value <= static_cast<int>(float8_e5m2); ++value) {
    const auto dtype = static_cast<DType>(value);
    dtypes.value(std::string(to_string(dtype)).c_str(), dtype);
  }
  dtypes.def_prop_ro("itemsize", &size_of, "Bytes per element.");
  dtypes.def("__str__", [](DType dtype) { return std::string(to_string(dtype)); });
  dtypes.def("__repr__", [](DType dtype) { return fmt::format("tenslet.{}", to_string(dtype)); });
}

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device", "Names a device: 'cpu', 'cuda:1' or 'webgpu:0'.")
      .def(nb::init<const std::string&>(), "name"_a)
      .def_prop_ro("kind", [](Device self) { return name_of(self.kind()); })
      .def_prop_ro("index", &Device::index)
      .def(
          "__eq__",
          [](Device self, nb::handle other) {
            return nb::isinstance<Device>(other) ? self == nb::cast<Device>(other)
                                                 : nb::cast(to_string(self)).equal(other);
          },
          "other"_a.none())
      .def("__hash__", [](Device self) { return nb::hash(nb::cast(to_string(self))); })
      .def("__str__", [](Device self) { return to_string(self); })
      .def("__repr__", [](Device self) { return fmt::format("Device('{}')", to_string(self)); });

  nb::class_<DeviceInfo>(module, "DeviceInfo", "What `describe` tells of a device.")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("architecture", &DeviceInfo::architecture)
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def_ro("cache_bytes", &DeviceInfo::cache_bytes)
      .def_ro("compute_units", &DeviceInfo::compute_units)
      .def_ro("shared_bytes", &DeviceInfo::shared_bytes)
      .def_ro("is_software", &DeviceInfo::is_software)
      .def("__repr__", [](const DeviceInfo& self) {
        return fmt::format(
            "DeviceInfo(name='{}', architecture='{}', memory_bytes={}, "
            "cache_bytes={}, compute_units={}, shared_bytes={})",
            self.name, self.architecture, self.memory_bytes, self.cache_bytes, self.compute_units,
            self.shared_bytes);
      });

  const auto absences = [] {
    std::map<std::string, std::string> reasons;
    for (const Absence& absence : absent_devices()) reasons[name_of(absence.kind)] = absence.reason;
    return reasons;
  };
  const auto device = "device"_a = nb::none();
  def(module, "devices", &devices, "The devices present, best first. The CPU is the last.");
  def(module, "absent_devices", absences, "For each kind of device that is missing, the reason.");
  def(module, "describe", &describe, "A device's name and limits.", device);
  def(module, "default_device", &default_device, "Where tensors go when no device is named.");
  def(module, "set_default_device", &set_default_device, "Sets it for every thread.", "device"_a);
}

void bind_stats(nb::module_& module) {
  nb::class_<Stats>(module, "Stats", "Counts of this thread's work, and the device's bytes.")
      .def_ro("uploads", &Stats::uploads)
      .def_ro("downloads", &Stats::downloads)
      .def_ro("launches", &Stats::launches)
      .def_ro("compiles", &Stats::compiles)
      .def_ro("syncs", &Stats::syncs)
      .def_ro("bytes_in_use", &Stats::bytes_in_use)
      .def_ro("peak_bytes", &Stats::peak_bytes)
      .def("__repr__", [](const Stats& self) {
        return fmt::format(
            "Stats(uploads={}, downloads={}, launches={}, compiles={}, syncs={}, "
            "bytes_in_use={}, peak_bytes={})",
            self.uploads, self.downloads, self.launches, self.compiles, self.syncs,
            self.bytes_in_use, self.peak_bytes);
      });
  const auto device = "device"_a = nb::none();
  def(module, "stats", &stats, "A snapshot. Compare two to measure the work between them.", device);
  def(module, "reset_peak_bytes", &reset_peak_bytes, "Starts `peak_bytes` again.", device);
  def(module, "release_cached_memory", &release_cached_memory,
      "Gives the memory that is kept for reuse back to the system.", device);
  def(module, "reserved_bytes", &reserved_bytes, "The bytes in use, and those kept for reuse.",
      device);
  def(module, "set_memory_limit", &set_memory_limit,
      "Caps `reserved_bytes`: an operation that needs more raises OutOfMemoryError. None lifts it.",
      "bytes"_a.none(), device);
  def(module, "memory_limit", &memory_limit, "The cap on `reserved_bytes`, if there is one.",
      device);
}

void bind_streams(nb::module_& module) {
  const auto device = "device"_a = nb::none();
  nb::class_<Stream> stream(module, "Stream",
                            "A queue of work on one device. `with stream:` makes it this thread's\n"
                            "current one. Tensors may be used on any stream.");
  def_init(
      stream, +[](Device on) { return Stream(on); }, device);
  def(stream, "synchronize", &Stream::synchronize, "Waits for the work queued so far.");
  stream.def_prop_ro("device", &Stream::device)
      .def_prop_ro("native_handle", &native_handle, "The CUstream on CUDA, and otherwise 0.")
      .def(
          "__enter__",
          [](const Stream& self) -> const Stream& {
            open_scopes.push_back({&self, std::make_shared<StreamScope>(self)});
            return self;
          },
          nb::rv_policy::none)
      .def("__exit__", [](const Stream& self, const nb::args&) { close_scope(&self); })
      .def("__repr__", [](const Stream& self) {
        return fmt::format("Stream('{}')", to_string(self.device()));
      });
  def(module, "current_stream", &current_stream, "Where this thread's operations go.", device);
  def(module, "synchronize", &synchronize, "Waits for this thread's current stream.", device);

  nb::class_<Event> event(module, "Event", "Marks the end of the work queued on a stream so far.");
  def_init(
      event, +[](const std::optional<Stream>& on) { return on ? Event(*on) : Event(); },
      "stream"_a = nb::none());
  def(event, "seconds_since", &Event::seconds_since,
      "Waits for both events, and reads the device's own clock.", "start"_a);
}

void bind_settings(nb::module_& module) {
  const auto decorate = [](nb::handle self, nb::handle function) {
    return nb::module_::import_("tenslet._scope").attr("within")(self, function);
  };
  nb::class_<Scope>(module, "Scope",
                    "Changes a setting of this thread in a `with` block or a decorated function.")
      .def("__enter__",
           [](const Scope& self) {
             open_scopes.push_back({&self, self.open()});
           })
      .def("__exit__", [](const Scope& self, const nb::args&) { close_scope(&self); })
      .def("__call__", decorate,
           nb::sig("def __call__(self, function: _Function, /) -> _Function"));
  def(module, "precision", &scope_of<SettingsScope, Precision>,
      "A scope in which 'tf32' lets float32 products keep ten bits of each mantissa.", "name"_a);
  def(module, "kernel_path", &scope_of<SettingsScope, KernelPath>,
      "A scope in which CUDA uses no faster family of kernels than this one.", "name"_a);
}

/// As `load`, but Ctrl-C is heard between tensors.
NamedTensors load_tensors(const std::filesystem::path& path, Device device) {
  SafetensorsReader reader(path);
  NamedTensors tensors;
  for (const auto& [name, info] : reader.tensors()) {
    check_signals();
    tensors.emplace(name, reader.read(name, device));
  }
  return tensors;
}

/// As `save`, but Ctrl-C is heard between tensors, and then leaves the old file whole.
void save_tensors(const std::filesystem::path& path, const NamedTensors& tensors,
                  const Metadata& metadata) {
  TensorInfos infos;
  for (const auto& [name, tensor] : tensors) infos[name] = {tensor.dtype(), tensor.shape()};
  const auto next = [&](const std::string& name) {
    check_signals();
    return tensors.at(name);
  };
  FileTransaction transaction;
  transaction.save(path, infos, next, metadata);
  transaction.commit();
}

void bind_files(nb::module_& module) {
  def(module, "load", &load_tensors,
      "Reads a safetensors file, or the shards that an index file lists.", "path"_a,
      "device"_a = nb::none());
  def(module, "load_metadata", &load_metadata, "Reads only a safetensors file's metadata.",
      "path"_a);
  def(module, "save", &save_tensors, "Writes a safetensors file atomically.", "path"_a, "tensors"_a,
      "metadata"_a = Metadata());
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_dtypes(module);
  bind_devices(module);
  bind_stats(module);
  bind_streams(module);
  bind_settings(module);
  bind_files(module);
}

}  // namespace tenslet::python
