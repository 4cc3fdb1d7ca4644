// Copies, casts and transfers.
#include <memory>

#include <tenslet/download.hpp>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "graph/trace.hpp"
#include "runtime/execute.hpp"
#include "runtime/overlap.hpp"
#include "runtime/readback.hpp"
#include "tensor/checkpoint.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/history.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

ir::Expr cast_expression(DType from, DType to) {
  ir::Expr expr = ir::Expr::identity(ir::type_of(from));
  if (from != to) expr.results[0] = expr.cast(expr.results[0], to);
  return expr;
}

/// Between tensors of one shape and device.
void copy_elements(std::string_view operation, const Tensor& source, const Tensor& target) {
  const DType from = source.dtype();
  const DType to = target.dtype();
  // A narrow float that passed through f32 could lose the payload of a NaN.
  const bool moves_bits = from == to && (size_of(to) == 2 || is_fp8(to));
  // An expression would round an int64 twice on its way to bfloat16, and copy it no faster.
  const bool keeps_width = from == int64 && (to == int64 || to == bfloat16);
  if (ir::is_loadable(from) && ir::is_loadable(to) && !moves_bits && !keeps_width) {
    dispatch(operation, ir::Map{cast_expression(from, to)}, {&source, 1}, {&target, 1});
  } else {
    dispatch(operation, ir::Copy{}, {&source, 1}, {&target, 1});
  }
}

/// Whether the elements fill their extent, in any order of the axes.
bool is_dense(const ir::Operand& layout) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(layout.dtype));
  return layout.extent_bytes() == element_count(layout.shape) * element_bytes &&
         !runtime::overlaps_itself(layout);
}

/// A dense source passes on the order of its axes in memory. Any other gives a contiguous copy.
Tensor copy_as(std::string_view operation, const Tensor& source, DType dtype) {
  const ir::Operand& layout = view_of(source).layout;
  Tensor result = !source.is_contiguous() && is_dense(layout)
                      ? empty_strided(layout.shape, layout.strides, dtype, source.device())
                      : empty(layout.shape, dtype, source.device());
  copy_elements(operation, source, result);
  autograd::record_copy(operation, source, result);
  return result;
}

void require_readable(std::string_view operation, const Tensor& tensor) {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "{}: a compiled function cannot read a tensor on the host or move it "
                            "between devices, since a replay would not see its values change; "
                            "return the tensor, and do this outside",
                            operation);
  graph::require_real(operation, view_of(tensor));
}

std::size_t packed_bytes(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.numel()) * size_of(tensor.dtype());
}

void require_packed_size(std::string_view operation, const Tensor& tensor, std::size_t bytes) {
  require(bytes == packed_bytes(tensor), "{}: shape {} of {} takes {} bytes, but got {}", operation,
          tensor.shape(), tensor.dtype(), packed_bytes(tensor), bytes);
}

}  // namespace

std::shared_ptr<runtime::Storage> copy_storage(const Tensor& tensor) {
  runtime::View whole = view_of(tensor);
  whole.advance(-whole.offset);
  whole.layout.shape = {whole.storage->bytes() /
                        static_cast<std::int64_t>(size_of(tensor.dtype()))};
  whole.layout.strides = {1};
  return view_of(make_tensor(std::move(whole)).clone()).storage;
}

Tensor same_view_in(std::shared_ptr<runtime::Storage> storage, const Tensor& tensor) {
  runtime::View view{.storage = std::move(storage), .layout = view_of(tensor).layout};
  view.advance(view_of(tensor).offset);
  return make_tensor(std::move(view));
}

Tensor Tensor::contiguous() const {
  if (is_contiguous()) return *this;
  Tensor result = empty(shape(), dtype(), device());
  copy_elements("contiguous", *this, result);
  autograd::record_copy("contiguous", *this, result);
  return result;
}

Tensor Tensor::clone() const { return copy_as("clone", *this, dtype()); }

Tensor Tensor::to(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  return copy_as("to", *this, dtype);
}

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  require_readable("to", *this);
  Tensor result = empty(shape(), dtype(), device);
  const Tensor source = contiguous();
  const std::size_t size = packed_bytes(source);
  const auto staging = std::make_unique_for_overwrite<std::byte[]>(size);
  source.read({staging.get(), size});
  runtime::upload(*view_of(result).storage, {staging.get(), size});
  autograd::Checkpoint::note_transfer(source, result);
  autograd::record_copy("to", *this, result);
  return result;
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  require(broadcasts_to(source.shape(), shape()), "copy_: cannot broadcast {} to {}",
          source.shape(), shape());
  autograd::record_write("copy_", source, *this, [&] {
    const Tensor moved =
        source.device() == device() ? source : without_repeats(source).to(device());
    copy_elements("copy_", moved.shape() == shape() ? moved : moved.expand(shape()), *this);
  });
  return *this;
}

void Tensor::read(std::span<std::byte> bytes) const {
  require_readable("read", *this);
  require_packed_size("read", *this, bytes.size());
  runtime::download(view_of(contiguous()), bytes);
}

struct Download::State {
  Tensor source;
  std::uint64_t version = 0;
  /// Null if there are no elements.
  std::unique_ptr<runtime::Readback> readback;
};

Download::Download(const Tensor& tensor) : state_(std::make_unique<State>()) {
  require_readable("Download", tensor);
  state_->source = tensor.contiguous();
  const runtime::View& view = view_of(state_->source);
  state_->version = view.storage->version();
  const auto bytes = static_cast<std::int64_t>(packed_bytes(tensor));
  if (bytes > 0) state_->readback = runtime::start_readback(view, bytes);
}

Download::~Download() = default;

void Download::read(std::span<std::byte> bytes) const {
  const Tensor& source = state_->source;
  require_packed_size("Download", source, bytes.size());
  const runtime::Storage& storage = *view_of(source).storage;
  require(storage.version() == state_->version,
          "Download: the tensor's memory was written before it was read. Download a clone");
  if (!state_->readback) return;
  ++storage.context().counters().syncs;
  state_->readback->read(bytes);
}

}  // namespace tenslet
