// The loop nest of a problem: labelled axes, and operands that have a stride along every one. It is
// zero where an operand lacks the axis, as a lacks the columns in a product. So one set of tools
// merges axes, cuts a problem to fit a binding and lays out scratch memory, for every primitive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "backends/common/view.hpp"

namespace tenslet::webgpu {

using common::Place;
using common::View;

/// The row-major positions in `shape`.
View positions_in(const Shape& shape);

/// The unsigned integers that hold a view's bits: one view, or for 64 bits the low words and the
/// high ones.
std::vector<View> words_of(const View& view);

/// Names one axis or several, which a shader then counts through as one. It must be a literal.
using Label = std::string_view;
using Labels = std::initializer_list<Label>;

struct Axis {
  Label label;
  std::int64_t size = 1;
  /// Where this piece of the axis starts in the whole.
  std::int64_t first = 0;
};

struct Operand {
  /// What the shader calls it.
  std::string name;
  DType dtype = float32;
  Place place;
  int alignment = ir::max_alignment;
  /// One for each axis of the space, and zero along any of size one.
  std::vector<std::int64_t> strides;
  bool is_written = false;
  /// The single axis that its packets lie along.
  Label along = "column";
  /// Whether a written operand is bound as atomic words, whatever its dtype.
  bool is_atomic = false;
};

class Space {
 public:
  /// The label of a view's next `count` axes.
  struct Run {
    Label label;
    int count = 1;
  };
  using Runs = std::initializer_list<Run>;

  std::vector<Axis> axes;
  std::vector<Operand> operands;

  /// Adds an operand, and any of its axes that are new. A label always gets at least one axis.
  Operand& read(std::string name, const View& view, Runs runs);
  Operand& write(std::string name, const View& view, Runs runs);
  /// Adds contiguous scratch memory as 32-bit words that shaders reach one at a time, by number.
  /// Its axis has its name.
  Operand& add_list(Label name, const View& scratch);
  /// Adds an axis that no operand moves along so far.
  void add_axis(Label label, std::int64_t size = 1);

  Operand& operand(std::string_view name);
  const Operand& operand(std::string_view name) const;
  /// The last axis with this label.
  Axis& axis(Label label) { return axes[last_of(label)]; }
  const Axis& axis(Label label) const { return axes[last_of(label)]; }
  std::int64_t stride(const Operand& of, Label label) const { return of.strides[last_of(label)]; }
  /// The numbers of the axes that have these labels, in the labels' order.
  std::vector<std::size_t> axes_of(Labels labels) const;
  /// The product of the sizes under a label.
  std::int64_t count(Label label) const;

  /// The bytes that an operand covers along some axes, or along all.
  std::int64_t span(const Operand& of, const std::vector<std::size_t>& along) const;
  std::int64_t span(const Operand& of) const;
  /// From the operand's place to its first element in this piece.
  std::int64_t start_bytes(const Operand& of) const;

  /// Puts a label's axes in the order in which `leader` lies in memory, and merges all that can be.
  /// It is for a whole space, before any cut.
  void simplify(Label label, std::string_view leader);
  /// Gives the last axis under `label` a label of its own.
  void separate(Label label, Label own);
  void relabel(Labels labels, Label to);
  /// Moves an axis after all the others.
  void move_to_end(std::size_t number);
  void remove_axes(Label label);
  void remove_operand(std::string_view name);
  /// For one step of several: the same axes, with those of the named operands that exist.
  Space with_only(Labels read, Labels written) const;
  /// Has shaders reach every operand an element at a time, and not in packets.
  void use_single_elements();

 private:
  std::size_t last_of(Label label) const;
  void erase_axis(std::size_t number);
};

}  // namespace tenslet::webgpu
