// From a step and the addresses of one launch to bindings, and to the shader that suits them.
//
// A dispatch may not bind one buffer both read-only and writable, and a compiler may assume that
// two writable bindings do not alias. So an input in a buffer that is written is bound writable,
// and shares the output's binding if they start together, as they do in place. Where a device has
// too few bindings, inputs in one buffer share one too, such as the rows of a table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/webgpu/plan/step.hpp"
#include "runtime/backend.hpp"

namespace tenslet::webgpu {

/// All that a shader's text depends on, beyond its step.
struct BindingLayout {
  /// For each accessor, the accessor whose binding it uses, which is usually itself.
  std::vector<std::size_t> owners;
  /// For each binding, in the order of the accessors that own one.
  std::vector<bool> are_writable;

  friend bool operator==(const BindingLayout&, const BindingLayout&) = default;
};

/// The part of an allocation that one binding shows.
struct BufferRange {
  std::uintptr_t allocation = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  friend auto operator<=>(const BufferRange&, const BufferRange&) = default;
};

struct Bindings {
  BindingLayout binding_layout;
  std::vector<BufferRange> ranges;
  /// The step's, with the launch's scalars and the accessors' starts filled in.
  std::vector<std::uint32_t> parameters;
};

Bindings bind_operands(const Step& step, const runtime::Launch& launch, std::uintptr_t fault);

/// The binding layout for operands that all lie in buffers of their own.
BindingLayout usual_binding_layout(const Step& step);

/// The constants from which shaders/step.wgsl renders the whole shader.
Constants constants_for(const Step& step, const BindingLayout& binding_layout);

}  // namespace tenslet::webgpu
