#include <tenslet/interop.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "runtime/exchange.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

runtime::Exchange& exchange_of(std::string_view operation, Device device) {
  require<UnsupportedError>(device.kind() != DeviceKind::webgpu,
                            "{}: memory on {} has no address to share; copy it to the CPU",
                            operation, device);
  return runtime::Context::of(device).exchange();
}

}  // namespace

Tensor borrow(const SharedView& view) {
  runtime::Exchange& exchange = exchange_of("borrow", view.device);
  const ir::Operand layout{.dtype = view.dtype, .shape = view.shape, .strides = view.strides};
  check_layout("borrow", layout);
  if (layout.extent_bytes() == 0) return empty(view.shape, view.dtype, view.device);

  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  require(address != 0 && address % size_of(view.dtype) == 0,
          "borrow: {} needs an address aligned to {} bytes, but got {:#x}; copy the array first",
          view.dtype, size_of(view.dtype), address);
  return make_tensor(exchange.borrow(address, layout, view.owner));
}

SharedView lend(const Tensor& tensor, std::optional<std::uintptr_t> stream) {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "lend: a compiled function cannot hand a tensor to another library, "
                            "whose work a replay would not repeat");
  const runtime::View& view = view_of(tensor);
  graph::require_real("lend", view);
  return {.data = reinterpret_cast<void*>(runtime::flat(view.address())),
          .dtype = view.layout.dtype,
          .shape = view.layout.shape,
          .strides = view.layout.strides,
          .device = tensor.device(),
          .owner = exchange_of("lend", tensor.device()).lend(view.storage, stream)};
}

std::uintptr_t native_handle(const Stream& stream) {
  const runtime::Context& context = runtime::Context::of(stream.device());
  return context.backend().native_handle(stream.state()->timeline.queue());
}

}  // namespace tenslet
