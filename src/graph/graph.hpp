// A traced function: primitives, in order, that read and write views of buffers.
//
// It is not in single-assignment form. A buffer may be written many times and through any view, so
// the passes find what depends on what by asking whether views overlap.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/primitive.hpp"
#include "runtime/overlap.hpp"
#include "runtime/storage.hpp"

namespace tenslet::graph {

using BufferId = std::size_t;
using runtime::Overlap;

struct Buffer {
  enum class Kind : std::uint8_t {
    /// What one argument spans. These come first, in the order of the arguments.
    argument,
    /// A storage that the function closes over.
    captured,
    /// Made by the function and seen by the caller, so allocated for each call.
    result,
    /// Made by the function and seen by nothing else.
    temporary,
    /// Holds the temporaries and workspaces, once memory is planned.
    arena,
  };

  Kind kind;
  runtime::Context* context = nullptr;
  std::int64_t bytes = 0;
  /// Buffers that lay in one storage during the trace share a region, each from its own start.
  BufferId region = 0;
  std::int64_t start = 0;
  /// Of a captured buffer: the storage, and its rebind count when it was traced.
  std::shared_ptr<runtime::Storage> storage;
  std::uint32_t rebind_count = 0;
};

/// A view of a buffer.
struct Ref {
  BufferId buffer = 0;
  std::int64_t offset = 0;
  ir::Operand layout;

  friend bool operator==(const Ref&, const Ref&) = default;
};

struct Node {
  /// The operations that it came from: "linear + gelu".
  std::string name;
  ir::Primitive primitive;
  std::vector<Ref> inputs;
  std::vector<Ref> outputs;
  std::vector<ir::Word> scalars;
  /// Unless it is zero, which of the recomputations of checkpoints it belongs to.
  std::uint64_t recomputation = 0;
  /// These two are filled in by the passes that prepare kernels and plan memory.
  std::shared_ptr<const runtime::Kernel> kernel;
  Ref workspace;

  template <class Primitive>
  bool is() const {
    return std::holds_alternative<Primitive>(primitive);
  }

  /// The body, prologue or epilogue, or null.
  ir::Expr* expression();

  ir::Problem problem() const;
};

struct Graph {
  /// The device of every node. Null if nothing was dispatched.
  runtime::Context* context = nullptr;
  std::vector<Buffer> buffers;
  std::vector<Node> nodes;
  std::vector<Ref> results;

  /// Appends a buffer in a region of its own.
  BufferId add(Buffer buffer);

  /// The bytes from the start of a view's region to its first element.
  std::int64_t position(const Ref& ref) const { return buffers[ref.buffer].start + ref.offset; }
  BufferId region(const Ref& ref) const { return buffers[ref.buffer].region; }

  Overlap overlap(const Ref& a, const Ref& b) const {
    if (region(a) != region(b)) return Overlap::none;
    return runtime::overlap(a.layout, b.layout, position(b) - position(a));
  }

  /// For each buffer, whether some node writes it.
  std::vector<bool> written_buffers() const;
};

}  // namespace tenslet::graph
