// The one door from operations to devices.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/tensor.hpp>

#include "ir/primitive.hpp"
#include "runtime/view.hpp"

namespace tenslet {

/// Launches a primitive on the current stream or, inside `compile`, records it. The tensors have
/// the shapes and dtypes that the primitive asks for. The rest is seen to here: it throws, naming
/// `operation`, if devices differ or an output overlaps itself; it copies an input first if an
/// output overlaps it in a way that the primitive forbids; and it does nothing for empty outputs.
void dispatch(std::string_view operation, const ir::Primitive& primitive,
              std::span<const Tensor> inputs, std::span<const Tensor> outputs,
              std::span<const ir::Word> scalars = {});

/// The same for an optional primitive, if the device has a kernel for these operands. If not, it
/// does nothing and returns false, and the caller runs its composite.
bool try_dispatch(std::string_view operation, const ir::Primitive& primitive,
                  std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                  std::span<const ir::Word> scalars = {});

/// Throws as `dispatch` does for outputs that overlap themselves or one another.
void require_writable(std::string_view operation, std::span<const Tensor> outputs);

/// Where a view starts: in which memory, and at which byte of it.
using Position = std::pair<std::uintptr_t, std::int64_t>;

/// Inside `compile`, it sees through placeholders to the memory that they share.
Position position_of(std::string_view operation, const runtime::View& view);

/// Like `empty`, with strides that do not overlap. Any gaps between them are allocated too.
Tensor empty_strided(const Shape& shape, const Strides& strides, DType dtype, Device device);

/// The pitch, in bytes, that `device` wants the rows of a large matrix padded to a multiple of.
std::int64_t row_alignment(Device device);

/// Makes kernels and compiled functions that write this new tensor take turns, whichever threads
/// and streams they come from. It is for state that threads share unawares, such as a generator's.
void mark_shared_state(const Tensor& tensor);

/// While one lives, this thread's operations run at once, even inside `compile`. It is for state
/// that is made on first use and outlives the trace, such as a generator's.
class EagerScope {
 public:
  EagerScope();
  EagerScope(const EagerScope&) = delete;
  EagerScope& operator=(const EagerScope&) = delete;
  ~EagerScope();

 private:
  void* suspended_;
};

}  // namespace tenslet
