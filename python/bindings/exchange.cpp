// NumPy arrays by copy, and DLPack without one. nanobind reads and writes the capsules.
#include <fmt/core.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>

#include "binding.hpp"

namespace tenslet::python {
namespace {

using Code = nb::dlpack::dtype_code;
using Pair = std::pair<int, int>;

/// In the order of DType.
constexpr std::array codes{Code::Float, Code::Float,         Code::Bfloat,     Code::Int,
                           Code::Bool,  Code::Float,         Code::Int,        Code::Int,
                           Code::Int,   Code::UInt,          Code::UInt,       Code::UInt,
                           Code::UInt,  Code::Float8_E4M3FN, Code::Float8_E5M2};

// What the protocol means by these values of `stream`.
constexpr std::intptr_t no_stream = -1;
constexpr std::intptr_t legacy_stream = 1;

constexpr Device cpu(DeviceKind::cpu);

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  return {.code = static_cast<std::uint8_t>(codes[static_cast<std::size_t>(dtype)]),
          .bits = static_cast<std::uint8_t>(8 * size_of(dtype)),
          .lanes = 1};
}

DType dtype_from(nb::dlpack::dtype given) {
  for (std::size_t at = 0; at < codes.size(); ++at) {
    if (dlpack_dtype(static_cast<DType>(at)) == given) return static_cast<DType>(at);
  }
  raise("ExchangeError", fmt::format("from_dlpack: Tenslet has no dtype for DLPack's code {} of {} "
                                     "bits and {} lanes",
                                     given.code, given.bits, given.lanes));
}

Pair dlpack_device(Device device) {
  constexpr int webgpu_type = 15;
  constexpr std::array types{nb::device::cpu::value, nb::device::cuda::value, webgpu_type};
  return {types[static_cast<std::size_t>(device.kind())], device.index()};
}

bool is_shareable(Pair device) {
  const int type = device.first;
  return type == nb::device::cpu::value || type == nb::device::cuda_host::value ||
         type == nb::device::cuda::value;
}

Device device_from(Pair given) {
  const auto [type, index] = given;
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return cpu;
  if (type == nb::device::cuda::value) return Device(DeviceKind::cuda, index);
  raise("ExchangeError",
        fmt::format("memory is shared on the CPU and CUDA, not on DLPack's device type {}", type));
}

template <class Array>
Shape shape_of(std::string_view operation, const Array& array) {
  require_rank(operation, array.ndim());
  return std::span(array.shape_ptr(), array.ndim());
}

template <class Framework>
nb::ndarray<Framework> array_of(const SharedView& view) {
  const std::vector<std::size_t> shape(view.shape.begin(), view.shape.end());
  const nb::capsule owner(new std::shared_ptr(view.owner), [](void* held) noexcept {
    delete static_cast<std::shared_ptr<void>*>(held);
  });
  const auto [type, index] = dlpack_device(view.device);
  return {
      view.data, shape.size(), shape.data(), owner, view.strides.begin(), dlpack_dtype(view.dtype),
      type,      index};
}

/// How DLPack's DLManagedTensorVersioned opens. Only `major` keeps its place in every version.
struct VersionedHeader {
  static constexpr std::uint64_t is_copied = 2;

  std::uint32_t major;
  std::uint32_t minor;
  void* manager_context;
  void (*deleter)(void*);
  std::uint64_t flags;
};

/// Null for a capsule from before DLPack 1.0.
VersionedHeader* header_of(nb::handle capsule) {
  constexpr const char* name = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  return static_cast<VersionedHeader*>(PyCapsule_GetPointer(capsule.ptr(), name));
}

nb::ndarray<nb::numpy> to_numpy(const Tensor& self) {
  SharedView copy;
  {
    const Unlocked unlocked;
    const DType dtype = self.dtype();
    const bool is_foreign = dtype == bfloat16 || is_fp8(dtype);
    const Tensor source = is_foreign ? self.detach().to(float32) : self;
    const std::size_t size = source.numel() * size_of(source.dtype());
    const std::shared_ptr<std::byte[]> bytes(new std::byte[size]);
    source.read({bytes.get(), size});
    copy = {.data = bytes.get(), .dtype = source.dtype(), .shape = source.shape(), .owner = bytes};
  }
  copy.strides = copy.shape;
  std::int64_t stride = 1;
  for (int axis = copy.shape.size() - 1; axis >= 0; --axis) {
    copy.strides[axis] = std::exchange(stride, stride * copy.shape[axis]);
  }
  return array_of<nb::numpy>(copy);
}

nb::object as_array(const Tensor& self, nb::handle dtype, std::optional<bool> copy) {
  if (copy == false) throw ArgumentError("this makes a copy; numpy.from_dlpack shares the memory");
  const nb::object array = nb::cast(to_numpy(self));
  return dtype.is_none() ? array : array.attr("astype")(dtype, "copy"_a = false);
}

Tensor upload(const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>& array, Given<Device> device,
              std::optional<DType> bits_of) {
  const DType dtype = bits_of ? *bits_of : dtype_from(array.dtype());
  const Unlocked unlocked;
  return from_bytes({static_cast<const std::byte*>(array.data()), array.nbytes()},
                    shape_of("tensor", array), dtype, take<Device>(device));
}

nb::object to_dlpack(const Tensor& self, std::optional<std::intptr_t> stream,
                     std::optional<Pair> max_version, std::optional<Pair> dl_device,
                     std::optional<bool> copy) {
  const Device device = dl_device ? device_from(*dl_device) : self.device();
  if (device != self.device() && copy == false) {
    raise("ExchangeError", fmt::format("__dlpack__: going from {} to {} takes a copy",
                                       to_string(self.device()), to_string(device)));
  }
  std::optional<std::uintptr_t> consumer;
  if (device.kind() == DeviceKind::cuda && stream != no_stream) {
    consumer = stream.value_or(legacy_stream);
  }
  SharedView view;
  try {
    const Unlocked unlocked;
    view = lend(device == self.device() && copy == true ? self.clone() : self.to(device), consumer);
  } catch (const UnsupportedError& error) {
    raise("ExchangeError", error.what());
  }
  nb::object capsule =
      nb::cast(array_of<nb::array_api>(view)).attr("__dlpack__")("max_version"_a = max_version);
  VersionedHeader* header = header_of(capsule);
  if (header != nullptr && (copy == true || device != self.device())) {
    header->flags |= VersionedHeader::is_copied;
  }
  return capsule;
}

/// Asks the producer to order its work before that of the current stream. If its memory is of a
/// kind that cannot be shared, and `may_move`, asks it for a copy on the CPU.
nb::object capsule_from(nb::handle source, bool may_move) {
  if (PyCapsule_CheckExact(source.ptr())) return nb::borrow(source);
  if (!nb::hasattr(source, "__dlpack__")) {
    raise("ArgumentError",
          fmt::format("from_dlpack: {} has no __dlpack__; tenslet.tensor copies it",
                      nb::inst_name(source).c_str()));
  }
  auto place = nb::cast<Pair>(source.attr("__dlpack_device__")());
  nb::dict options;
  if (may_move && !is_shareable(place)) {
    place = dlpack_device(cpu);
    options["dl_device"] = nb::cast(place);
  }
  const Device device = device_from(place);
  if (device.kind() == DeviceKind::cuda) options["stream"] = native_handle(current_stream(device));
  const Pair version(nb::dlpack::major_version, nb::dlpack::minor_version);
  try {
    return source.attr("__dlpack__")("max_version"_a = version, **options);
  } catch (const nb::python_error& error) {
    // A producer from before DLPack 1.0 knows no `max_version`.
    if (!error.matches(PyExc_TypeError)) throw;
    return source.attr("__dlpack__")(**options);
  }
}

void require_known_version(nb::handle capsule) {
  const VersionedHeader* header = header_of(capsule);
  if (header != nullptr && header->major != nb::dlpack::major_version) {
    raise("ExchangeError", fmt::format("from_dlpack: DLPack {} is not supported", header->major));
  }
}

/// Makes every stride positive, and returns the axes that this reversed.
std::vector<int> turn_forwards(SharedView& view) {
  std::vector<int> reversed;
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    std::int64_t& stride = view.strides[axis];
    if (stride >= 0) continue;
    if (view.shape[axis] > 1) {
      const auto step = stride * static_cast<std::int64_t>(size_of(view.dtype));
      view.data = static_cast<std::byte*>(view.data) + step * (view.shape[axis] - 1);
      reversed.push_back(axis);
    }
    stride = -stride;
  }
  return reversed;
}

Tensor reverse(const Tensor& x, int axis) {
  Shape line = Shape::filled(x.rank(), 1);
  line[axis] = x.size(axis);
  const Tensor positions = x.size(axis) - 1 - arange(x.size(axis), int32, x.device());
  return gather(x, axis, positions.reshape(line).expand(x.shape()));
}

/// Whether the result has to go to another device.
bool must_move(Device from, const std::optional<Device>& to, std::optional<bool> copy) {
  if (to.value_or(from) == from) return false;
  if (copy != false) return true;
  raise("ExchangeError", fmt::format("from_dlpack: going from {} to {} takes a copy",
                                     to_string(from), to_string(to.value_or(from))));
}

Tensor from_dlpack(nb::handle source, Given<Device> device, std::optional<bool> copy) {
  const auto target = device ? std::optional(take<Device>(device)) : std::nullopt;
  if (nb::isinstance<Tensor>(source)) {
    const Tensor own = nb::cast<const Tensor&>(source).detach();
    const bool moves = must_move(own.device(), target, copy);
    const Unlocked unlocked;
    return copy == true && !moves ? own.clone() : own.to(target.value_or(own.device()));
  }
  const nb::object capsule = capsule_from(source, target && copy != false);
  require_known_version(capsule);
  const auto array = std::make_shared<nb::ndarray<nb::ro>>();
  nb::ndarray<> writable;
  const bool is_writable = nb::try_cast(capsule, writable, false);
  if (is_writable) {
    *array = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(capsule, *array, false)) {
    raise("ArgumentError", "from_dlpack: this capsule holds no DLPack tensor, or has been used");
  }

  SharedView view{.data = const_cast<void*>(array->data()),
                  .dtype = dtype_from(array->dtype()),
                  .shape = shape_of("from_dlpack", *array),
                  .strides = std::span(array->stride_ptr(), array->ndim()),
                  .device = device_from({array->device_type(), array->device_id()}),
                  .owner = array};
  const std::vector<int> reversed = turn_forwards(view);
  if (copy == false && !(is_writable && reversed.empty())) {
    raise("ExchangeError", fmt::format("from_dlpack: {} takes a copy",
                                       is_writable ? "a negative stride" : "read-only memory"));
  }
  const bool moves = must_move(view.device, target, copy);
  const Unlocked unlocked;
  Tensor result = borrow(view);
  for (const int axis : reversed) result = reverse(result, axis);
  if (moves) return result.to(target.value_or(view.device));
  return reversed.empty() && (copy == true || !is_writable) ? result.clone() : result;
}

}  // namespace

void bind_exchange(nb::module_& module, nb::class_<Tensor>& tensor) {
  const auto to_list = [](const Tensor& self) { return nb::cast(to_numpy(self)).attr("tolist")(); };
  tensor
      .def("numpy", &to_numpy, nb::sig("def numpy(self) -> _Array"),
           "Waits, and copies into a new array. bfloat16 and FP8, which NumPy lacks, give float32.")
      .def("tolist", to_list, nb::sig("def tolist(self) -> typing.Any"),
           "Waits, and copies into nested lists.")
      .def("__array__", &as_array, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                   "_Array"))
      .def("__dlpack__", &to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Tensor& self) { return dlpack_device(self.device()); });
  // So that a NumPy scalar on the left leaves the operation to the tensor, and an array on either
  // side is an error rather than a silent download.
  tensor.attr("__array_ufunc__") = nb::none();

  module.def("_upload", &upload, "array"_a, "device"_a.none(), "bits_of"_a = nb::none());
  module.def(
      "from_dlpack", &from_dlpack, "source"_a, nb::kw_only(), "device"_a = nb::none(),
      "copy"_a = nb::none(),
      "A tensor over another library's array, on the CPU or CUDA, with its dtype.\n\n"
      "It stays on its device unless `device` is given. Another device, read-only memory and\n"
      "negative strides take a copy, which is refused if `copy` is False.");
}

}  // namespace tenslet::python
